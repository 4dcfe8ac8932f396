import pytest


@pytest.fixture
def table(tmp_path):
    """Writes a synthetic table, whose lines are set off by " / "."""

    def write(text):
        (path := tmp_path / "tanks.csv").write_text(text.replace(" / ", "\n"), encoding="utf-8")
        return path

    return write
