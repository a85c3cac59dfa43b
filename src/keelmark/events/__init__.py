"""Canonical events: what every source's records are read as. Standard library only."""
