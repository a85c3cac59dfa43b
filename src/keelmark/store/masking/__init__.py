"""Finds secrets, overwrites them at equal length, and keeps masked copies of the records that hold them."""
