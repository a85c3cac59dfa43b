"""Reads one session, from a store, a bundle or the archive."""
