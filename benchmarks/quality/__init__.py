"""Measures how well flows and incidents are found, on sessions whose answers are known."""
