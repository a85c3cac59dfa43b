"""Flags, flows, incidents, graphs and anomalies, as functions of canonical events. Start at `analysis.py`."""
