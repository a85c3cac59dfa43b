"""For each coding agent, how the calls that its hooks saw are compared with its own record."""
