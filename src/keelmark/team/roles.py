"""Who may do what. Whatever is not listed for a role is denied."""

PUSH = "push"
READ = "read"  # List, search, view and export the sessions of one's own machines.
READ_ALL = "read all"  # Those of every machine, with the people, alerts, holds and the archive's ledger.
MONITOR = "monitor"
ADMINISTER = "administer"

# Someone who is in several groups gets the role that comes last.
ROLES: dict[str, frozenset[str]] = {
    "writer": frozenset({PUSH}),
    "monitor": frozenset({MONITOR}),
    "viewer": frozenset({READ}),
    "auditor": frozenset({READ, READ_ALL, MONITOR}),
    "admin": frozenset({PUSH, READ, READ_ALL, MONITOR, ADMINISTER}),
}
