from support.anchoring import tsa, witness  # noqa: F401
