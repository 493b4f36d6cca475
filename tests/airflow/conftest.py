from pathlib import Path

import pytest

from cloudrudder.airflow import running

SMALL = Path(__file__).with_name("small.toml")
SENSED = SMALL.with_name("format2.toml")


@pytest.fixture
def checkpoint_only(monkeypatch):
    """A run writes no other file, since its pictures take seconds."""
    monkeypatch.setattr(running, "_write", lambda *_: ())


@pytest.fixture
def edited(tmp_path):
    """The small room's file, with each first text replaced by the one after it."""

    def write(*pairs):
        text = SMALL.read_text()
        for old, new in zip(pairs[::2], pairs[1::2], strict=True):
            assert old in text
            text = text.replace(old, new, 1)
        (path := tmp_path / "edited.toml").write_text(text)
        return path

    return write
