"""Takes content out of a store with every proof intact, as far as holds and retention allow."""
