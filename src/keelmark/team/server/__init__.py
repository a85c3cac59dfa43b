"""The archive over HTTP: pushes, sign-in, the UI and administration."""
