"""Gets what agents do into a store: hooks, transcripts, imports and config installers."""
