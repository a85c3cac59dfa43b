"""One module per source: what it can see, and raw records to canonical events. Standard library only."""
