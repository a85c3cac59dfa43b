import pytest

from keelmark import Recorder
from keelmark.capture.sdk.signing import signer
from support.model_server import KEY, ModelServer


@pytest.fixture
def model(home, monkeypatch):
    """Every client that a test makes, in either language, finds this server."""
    with ModelServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
        monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
        yield server


@pytest.fixture
def recorder(home):
    yield Recorder()
    assert signer.flush()  # While the throwaway home is still the home.
