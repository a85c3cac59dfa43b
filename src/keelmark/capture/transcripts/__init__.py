"""Copies an agent's own files into its session's ledger."""
