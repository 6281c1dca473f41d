import csv
import html
import io
import re

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from tests.verdict.synthetic import NASTY, store

LABEL = "@a|b \\input{x} *$c$* [d](e) ~^#&"
SPEC = {"name": NASTY, "optimizers": {"sgd": {}, LABEL: {"use": "adam", "lr": [0.01, 0.1, 1]}}}


@pytest.fixture
def export(idle_service, web):
    address = f"/api/v1/experiments/{store(idle_service.database, SPEC).id}"

    def get(format, table="leaderboard"):
        reply = web.get(f"{address}/export", params={"format": format, "table": table})
        assert reply.status_code == 200
        assert re.fullmatch(r'attachment; filename="[\w.-]+"', reply.headers["content-disposition"], re.ASCII)
        declared = web.app.openapi()["paths"]["/api/v1/experiments/{id}/export"]["get"]["responses"]["200"]
        assert reply.headers["content-type"].split(";")[0] in declared["content"]
        return reply.text

    get.board = web.get(f"{address}/leaderboard").json()
    return get


def test_csv_holds_the_leaderboards_numbers_and_no_formula(export):
    frame = pd.read_csv(io.StringIO(export("csv")))
    rows = export.board["rows"]
    assert list(frame.test_mean) == pytest.approx([row["test"]["mean"] for row in rows], rel=1e-12)
    assert list(frame["params.lr"]) == [row["params"]["lr"] for row in rows]
    assert 0 > frame.difference[1] == pytest.approx(rows[1]["difference"]["mean"])
    assert (frame.experiment[0], frame.optimizer[1]) == (f"'{NASTY}", f"'{LABEL}")


def test_csv_of_trials_has_each_once(export):
    rows = list(csv.DictReader(io.StringIO(export("csv", "trials"))))
    assert len({row["id"] for row in rows}) == len(rows) == 15 + 3 + 2 * 2 * 5
    assert {row["optimizer"] for row in rows} == {"sgd", f"'{LABEL}"}
    assert [row["validation"] for row in rows if row["state"] == "diverged"] == [""]


@pytest.mark.parametrize("table", ["leaderboard", "trials"])
def test_markdown_renders_names_as_they_were_typed(export, table):
    page = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(export("markdown", table))
    assert html.unescape(re.search("<h2>([^<]*)</h2>", page)[1]) == NASTY
    assert LABEL in [html.unescape(cell) for cell in re.findall("<td[^>]*>([^<]*)</td>", page)]
    assert not re.search("<(a|b|em|s)[ >]", page)


@pytest.mark.parametrize("table", ["leaderboard", "trials"])
def test_latex_escapes_names_and_keeps_its_columns(export, table):
    source = export("latex", table)
    assert r"\textless{}/b\textgreater{} \$(id) ../é\_\%" in source
    assert r"\textbackslash{}input\{x\}" in source and r"\input" not in source
    columns = len(re.search(r"\\begin{tabular}{(\w+)}", source)[1])
    rows = [line for line in source.splitlines() if line.endswith(r"\\")]
    assert {len(re.findall(r"(?<!\\)&", row)) + 1 for row in rows} == {columns}


def test_the_report_opens_from_a_file_and_asks_for_nothing(export, tab, tmp_path):
    (tmp_path / "report.html").write_text(export("html", "trials"), encoding="utf-8")
    requested = []
    tab.on("request", lambda request: requested.append(request.url))
    tab.goto((tmp_path / "report.html").as_uri())
    assert tab.inner_text("h1") == NASTY
    assert tab.inner_text(".verdict") == export.board["verdict"]
    assert tab.evaluate("[...document.images].filter((image) => image.naturalWidth > 0).length") == 6
    assert [url for url in requested if not url.startswith("data:")] == [tab.url]
    assert (tab.locator("script, a, b").count(), tab.complaints) == (0, [])


@pytest.mark.parametrize("table", ["leaderboard", "trials"])
def test_an_experiment_without_results_exports_too(idle_service, web, table):
    id = store(idle_service.database, SPEC, "queued").id
    for format in ("csv", "markdown", "latex", "html"):
        reply = web.get(f"/api/v1/experiments/{id}/export", params={"format": format, "table": table})
        assert reply.status_code == 200 and "optimizer" in reply.text.lower()
