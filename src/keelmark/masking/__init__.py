"""Finds secrets in decoded text, and overwrites them at equal length."""
