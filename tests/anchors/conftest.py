from support.anchoring import session, tsa, witness  # noqa: F401
