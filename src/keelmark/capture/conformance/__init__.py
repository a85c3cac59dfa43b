"""Runs each source's fixtures, and holds its manifest to what they show (docs/adding-a-source.md)."""
