"""Edits agents' configuration files."""
