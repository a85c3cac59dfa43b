"""What a secret looks like. The rules read bytes that may be JSON-escaped any number of times."""
