"""Checks a bundle, or record lines handed to it: completeness, grade and verdict. Standard library only."""
