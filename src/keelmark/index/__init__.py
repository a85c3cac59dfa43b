"""Reading across sessions: the derived SQLite catalogue, and one way to open a session or a bundle."""
