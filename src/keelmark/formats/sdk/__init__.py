"""The records of the Python and TypeScript SDKs."""
