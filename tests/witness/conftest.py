from support.anchoring import session, witness  # noqa: F401
from support.postgres import postgres_server, postgres_url  # noqa: F401
