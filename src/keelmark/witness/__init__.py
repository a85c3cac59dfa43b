"""The countersigning service: a C2SP witness that keeps a transparency log of all that it signs."""
