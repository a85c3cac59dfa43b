"""One folder for each coding agent."""
