import pytest

from thinghistory.formats import source


@pytest.fixture
def save(tmp_path):
    """Writes text or bytes to a file, `log.csv` unless named, and gives its path."""

    def save(content, name="log.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes a short file behave as a long one: its later rows are not seen with its first."""
    monkeypatch.setattr(source, "BLOCK_BYTES", 200)
