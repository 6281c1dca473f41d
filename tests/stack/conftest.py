import shutil
from pathlib import Path

import pytest


@pytest.fixture
def code(tmp_path):
    """A folder with the user's module in it, under a name that one of our own folders has too."""
    folder = tmp_path / "code"
    folder.mkdir()
    shutil.copy(Path(__file__).with_name("own_code.py"), folder / "workers.py")
    return folder


@pytest.fixture
def gate(tmp_path):
    """Trials of `workers:Gated` crawl until this file is removed."""
    path = tmp_path / "gate"
    path.touch()
    yield path
    path.unlink(missing_ok=True)
