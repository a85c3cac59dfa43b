"""Coding agents: hook payloads and the rows of their own transcripts."""
