"""Clients for timestamp authorities, witnesses and Rekor, and the audit of a witness."""
