import pytest


@pytest.fixture
def save(tmp_path):
    """Writes text or bytes to a file, and returns its path."""

    def write(content, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture
def small_blocks(monkeypatch):
    """A few lines of CSV make a block."""
    monkeypatch.setattr("streamreg.sources.files.source.SMALL_FILE_BYTES", 0)
    monkeypatch.setattr("streamreg.sources.text.blocks.BLOCK_BYTES", 256)
    monkeypatch.setattr("streamreg.sources.text.blocks._SAMPLE_BYTES", 64)
