"""The pages in front of real Ray, Optuna and MLflow."""

import re

import pytest
from playwright.sync_api import expect

from theotune_service.pages.figures import curves
from theotune_service.settings import sqlite_url
from theotune_service.storage import experiments
from theotune_service.storage.database import Database
from theotune_service.verdict.standings import Standings

SPEC = """
name: from the browser
reuse: false
task: {name: digits, epochs: 4}
optimizers:
  theopoula: {λ: [0.1, 0.05], ε: [0.1, 0.01]}
  adam: {lr: 1e-2}
confirm: {top: 1, seeds: 2}
"""


def test_from_the_form_to_the_leaderboard_and_on_to_a_curve_in_mlflow(tab, stack):
    tab.goto(stack.client.login_link())
    tab.goto(f"{stack.url}/new")
    tab.fill("#spec", SPEC)
    tab.get_by_role("button", name="Submit").click()
    expect(tab.locator("#status .state")).to_have_text("succeeded", timeout=240_000)

    board = stack.client.leaderboard(tab.url.rpartition("/")[2])
    expect(tab.locator(".verdict")).to_have_text(board["verdict"])
    scores = [f"{100 * row['test']['mean']:.2f} ± {100 * row['test']['std']:.2f}" for row in board["rows"]]
    expect(tab.locator("#leaderboard .score")).to_have_text(scores)
    expect(tab.locator("#figure-landscape img")).to_have_js_property("naturalWidth", 576)
    with tab.expect_download() as download:
        tab.get_by_role("link", name="Model", exact=True).first.click()
    assert download.value.path().read_bytes().startswith(b"PK")  # torch saves a zip archive
    runs = tab.locator("#trial-list").get_by_role("link", name="MLflow")
    expect(runs).to_have_count(4 + 1 + 2 * 2)
    assert tab.complaints == []

    tab.get_by_role("link", name="Runs in MLflow").click()
    for optimizer in ("theopoula", "adam"):
        expect(tab.get_by_role("link", name=optimizer, exact=True)).to_be_visible()
    tab.go_back()
    runs.first.click()
    tab.get_by_role("tab", name="Model metrics").click()
    # The training loss falls ever more slowly, so the chart keeps a corner at each of the four epochs.
    chart = tab.get_by_test_id("experiment-view-compare-runs-card").filter(has_text="train_loss")
    expect(chart.locator(".js-line").first).to_have_attribute("d", re.compile(r"^M[^L]+(L[^L]+){3}$"))


def test_the_toy_preset_draws_the_papers_figure_1(stack):
    id = stack.finish("toy")["id"]
    database = Database(sqlite_url(stack.home / "theotune.db"))
    with database.transaction() as db:
        experiment = experiments.get(db, id)
    figure = curves.trajectories(Standings(database).findings(experiment))
    database.engine.dispose()

    (legend,) = figure.legends
    names = {
        line.get_color(): text.get_text() for line, text in zip(legend.get_lines(), legend.texts, strict=True)
    }
    drawn = {names[line.get_color()]: dict(line.get_xydata()) for line in figure.axes[0].lines}
    assert drawn["SGD (diverged)"] == {0: 5}
    assert drawn["TheoPouLa"][10] == pytest.approx(4.0, abs=0.01) and drawn["TheoPouLa"][200] < 0.01
    stalled = [drawn[name][1000] for name in ("Adam", "AMSGrad", "RMSProp")]
    assert stalled == pytest.approx([4.545, 4.559, 3.589], abs=1e-3)
