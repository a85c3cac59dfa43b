"""The Python SDK: records an agent from inside its own process."""
