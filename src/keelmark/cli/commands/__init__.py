"""Each module here is one command: its name is the module's, and it defines `command`."""
