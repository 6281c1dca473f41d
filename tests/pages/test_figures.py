import re
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pytest
from matplotlib.text import Text

from tests.verdict.synthetic import FACTS, store
from theotune_service.pages.figures import bars, catalogue, curves, landscape
from theotune_service.storage.tables import epochs, trials

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

RANGE = {"min": 1e-4, "max": 3, "log": True}
MATH = r"_a $\notmath{$ --> <b>"
LOSS = FACTS.model_copy(update={"metric": MATH, "direction": "minimize"})


def findings(service, spec, **options):
    return service.standings.findings(store(service.database, spec, **options))


def test_the_heat_map_puts_each_score_in_its_cell_and_marks_the_stopped(idle_service):
    space = {"lr": [1, 0.1, 1e-4], "eps": ["inf", 0.1]}
    found = findings(idle_service, {"optimizers": {"theopoula": space}})
    axes = landscape.landscape(found).axes[0]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("λ (lr)", "ε (eps)")
    assert [label.get_text() for label in axes.get_xticklabels()] == ["1e-4", "0.1", "1"]
    assert [label.get_text() for label in axes.get_yticklabels()] == ["0.1", "inf"]
    scores = {s.params["eps"]: f"{100 * s.validation:.1f}" for s in found.tried["theopoula"] if s.validation}
    cells = {text.get_position(): text.get_text() for text in axes.texts}
    assert cells == {(0, 0): "pruned", (0, 1): "pruned", (1, 0): scores[0.1], (1, 1): scores["inf"]}
    (crosses,) = axes.lines
    assert (crosses.get_marker(), sorted(crosses.get_xydata().tolist())) == ("x", [[2, 0], [2, 1]])


def test_intervals_and_bands_are_the_leaderboards(idle_service):
    found = findings(idle_service, {"optimizers": {MATH: {"use": "sgd"}}})
    (row,), (analysis,) = found.board.rows, found.analysis.optimizers
    interval, point = bars.scores(found.board).axes[0].lines
    assert [*interval.get_xdata(), *point.get_xdata()] == [100 * x for x in (*row.test.ci95, row.test.mean)]
    figure = curves.learning(found)
    assert list(figure.axes[0].lines[0].get_ydata()) == [100 * band.mean for band in analysis.validation]
    assert MATH in [text.get_text() for text in figure.findobj(Text)]


@pytest.mark.parametrize(
    ("spec", "scores"),
    [
        pytest.param(
            {
                "optimizers": {
                    MATH: {"use": "sgd", "lr": RANGE, "nesterov": [True, False], "clip": [None, 1]},
                    "adam": {"lr": RANGE},
                    "rmsprop": {"lr": [1, 2]},
                },
                "confirm": {"seeds": 0},
            },
            None,
            id="ranges, odd choices, all diverged, one seed",
        ),
        pytest.param({"optimizers": {"sgd": {}, "adam": {"lr": 0.1}}}, 0, id="all zero"),
        pytest.param({"task": "toy", "optimizers": {"sgd": {"lr": [0.1, 0.2, 1]}}}, 1e300, id="huge"),
        pytest.param(
            {"optimizers": {"sgld": {"lr": RANGE, "beta": {"min": 1e-300, "max": 1e300, "log": True}}}},
            None,
            id="a vast range",
        ),
    ],
)
def test_awkward_results_draw_with_all_figures_asked_for_at_once(idle_service, web, spec, scores):
    id = store(idle_service.database, spec, facts=LOSS).id
    with idle_service.database.transaction(write=True) as db:
        if scores is not None:
            db.execute(
                trials.update().where(trials.c.state == "completed").values(validation=scores, test=scores)
            )
            db.execute(epochs.update().values(validation=scores, train_loss=None))
    sources = re.findall(r'<img src="([^"]+)"', web.get(f"/experiments/{id}").text)
    with ThreadPoolExecutor(6) as browser:
        replies = list(browser.map(web.get, sources))
    assert len(replies) >= 5
    assert all(ElementTree.fromstring(reply.content).tag.endswith("svg") for reply in replies)


def test_scores_near_the_smallest_float_draw(idle_service, web):
    id = store(idle_service.database, {"optimizers": {"sgd": {}}}, facts=LOSS).id
    with idle_service.database.transaction(write=True) as db:
        for settings, score in ((trials.c.setting < 7, 1e-305), (trials.c.setting >= 7, 1e-295)):
            db.execute(trials.update().where(settings).values(validation=score))
    assert web.get(f"/experiments/{id}/figures/landscape.png").content.startswith(b"\x89PNG")


def test_a_figure_comes_as_pdf_and_png_and_is_drawn_once(idle_service, web):
    found = findings(idle_service, {"optimizers": {"sgd": {"lr": 0.1}}})
    address = f"/experiments/{found.experiment.id}/figures"
    assert web.get(f"{address}/scores.pdf").content.startswith(b"%PDF")
    assert web.get("/leaderboards/key/scores.png").content.startswith(b"\x89PNG")
    assert web.get(f"{address}/landscape.svg").status_code == 404
    assert catalogue.figure(found, "scores", "pdf") is catalogue.figure(found, "scores", "pdf")
