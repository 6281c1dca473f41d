import importlib
import sys
import zipfile

import pytest

from tests.service.jobs import archive
from theotune_workers.search import user_code
from theotune_workers.search.link import Refused


@pytest.fixture(autouse=True)
def node(tmp_path, monkeypatch):
    """A node whose only source of packages is a folder with one wheel, which needs NumPy."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("THEOTUNE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    with zipfile.ZipFile(tmp_path / "lab_extra-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("lab_extra.py", "ANSWER = 42")
        metadata = "Metadata-Version: 2.1\nName: lab-extra\nVersion: 1.0\nRequires-Dist: numpy\n"
        wheel.writestr("lab_extra-1.0.dist-info/METADATA", metadata)
        wheel.writestr("lab_extra-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("lab_extra-1.0.dist-info/RECORD", "")


def test_a_requirement_is_installed_beside_the_environment(tmp_path):
    user_code.install_requirements(["lab-extra"])
    module = importlib.import_module("lab_extra")
    assert module.ANSWER == 42
    assert module.__file__.startswith(str(tmp_path / "home"))


def test_a_requirement_never_replaces_what_is_installed():
    with pytest.raises(Refused, match="numpy"):
        user_code.install_requirements(["numpy<1"])


def test_code_is_downloaded_once_and_stays_in_its_folder(tmp_path):
    downloads = [archive({"lab_module.py": "", "../../escaped.py": ""})]
    for _ in range(2):
        user_code.unpack("abc", downloads.pop)
    assert {path.parent.name for path in tmp_path.rglob("*.py")} == {"code-abc"}
