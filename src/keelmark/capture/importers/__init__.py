"""Imports files that other programs wrote. `formats.py` lists the formats, and `run.py` is the way in."""
