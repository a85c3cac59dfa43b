"""Ledgers, the store log and its keys. `layout`, `append` and `spool` are on the hook's path."""
