"""Decides which of the tracer's flows are incidents, and how severe they are. Start at `incidents.py`."""
