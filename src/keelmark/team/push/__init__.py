"""The machine's side: sends an archive what it does not have yet."""
