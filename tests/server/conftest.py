import pytest

from tests.server.helpers import serving


@pytest.fixture(autouse=True)
def no_token_in_the_environment(monkeypatch):
    monkeypatch.delenv("THINGHISTORY_TOKEN", raising=False)


@pytest.fixture
def served(tmp_path):
    with serving(tmp_path / "data") as running:
        yield running


@pytest.fixture
def client(served):
    return served.client
