"""The shared archive. `push` is the machine's side, and needs no extra; `archive` keeps, and `server` answers."""
