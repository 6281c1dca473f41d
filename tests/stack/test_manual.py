"""The examples in the manual, run as they are written."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.stack.running import environment

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture
def shell(stack, tmp_path):
    (tmp_path / "spec.yaml").write_text(blocks("README.md", "yaml")[0])
    path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
    variables = environment(stack.home, PATH=path, THEOTUNE_URL=stack.url, no_proxy="127.0.0.1")

    def run(*command):
        done = subprocess.run(command, env=variables, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_the_shell_examples_of_the_api_page(shell, tmp_path):
    printed = shell("bash", "-euo", "pipefail", "-c", "".join(blocks("docs/api.md", "sh")))
    assert '"tied_with_best":true' in printed
    assert "data:image/svg+xml" in (tmp_path / "report.html").read_text()


def test_the_python_example_of_the_api_page(shell, tmp_path):
    assert "On this data split" in shell("python", "-c", "".join(blocks("docs/api.md", "python")))
    assert (tmp_path / "best.pt").stat().st_size > 100_000


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        found = page.parent / target if target else page
        assert found.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", found.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
