"""Which figures an experiment has, and each of them as a file."""

from dataclasses import dataclass
from threading import Condition
from typing import Literal

from cachetools import LRUCache, cached

from theotune_service.records import Experiment
from theotune_service.verdict.fairness import searched
from theotune_service.verdict.leaderboard import Leaderboard
from theotune_service.verdict.searches import FEWEST_FOR_IMPORTANCE
from theotune_service.verdict.standings import Findings

Format = Literal["svg", "pdf", "png"]
MEDIA_TYPES = {"svg": "image/svg+xml", "pdf": "application/pdf", "png": "image/png"}

_CACHE_BYTES = 32 * 2**20


@dataclass(frozen=True)
class Entry:
    title: str
    caption: str
    wide: bool = True


FIGURES = {
    "scores": Entry("Scores", "The mean over seeds with its 95% interval. Filled: tied with the best."),
    "trajectories": Entry(
        "The toy problem",
        "Distance from the optimum, from θ₀ = 5, on the first seed. A cross marks a run that diverged.",
    ),
    "landscape": Entry(
        "Search landscape",
        "Validation scores of the search, the best over any further parameters. The outlined setting was "
        "chosen in the end. The worst quarter share one colour.",
    ),
    "curves": Entry("Learning curves", "The chosen settings: the mean over seeds, and their whole range."),
    "budget": Entry(
        "Score against budget",
        "The best validation score after so many settings: the median over all orders of trying them, "
        "or, for samplers that learn, the order in which they asked.",
    ),
    "target": Entry(
        "Epochs to target", "The mean and deviation over the seeds that reached the target.", wide=False
    ),
    "importance": Entry(
        "Parameter importance",
        "Each parameter's share in what sets the best settings apart.",
        wide=False,
    ),
}


def available(experiment: Experiment, board: Leaderboard) -> dict[str, Entry]:
    """The figures that have something to show. This needs no trials, so a page does not wait for them."""
    scored = any(row.params is not None for row in board.rows)
    tuned = [row for row in board.rows if row.settings > 1]
    toy = experiment.spec.task.name == "toy"
    shown = {
        "scores": scored,
        "trajectories": toy and any(row.trials for row in board.rows),
        "landscape": bool(tuned),
        "curves": scored and not toy,
        "budget": scored and bool(tuned),
        "target": scored,
        "importance": any(
            row.settings >= FEWEST_FOR_IMPORTANCE and len(searched(row.space)) > 1 and row.params
            for row in tuned
        ),
    }
    return {name: entry for name, entry in FIGURES.items() if shown[name]}


@cached(
    LRUCache(_CACHE_BYTES, getsizeof=len),
    key=lambda findings, name, format: (findings.experiment.id, findings.experiment.revision, name, format),
    condition=Condition(),
)
def figure(findings: Findings, name: str, format: Format) -> bytes:
    from theotune_service.pages.figures import bars, curves, landscape, style

    draw = {
        "scores": lambda found: bars.scores(found.board),
        "trajectories": curves.trajectories,
        "landscape": landscape.landscape,
        "curves": curves.learning,
        "budget": curves.budget,
        "target": bars.target,
        "importance": bars.importance,
    }[name]
    return style.save(lambda: draw(findings), format)


@cached(LRUCache(64), key=lambda board, format: (board.model_dump_json(), format), condition=Condition())
def scores_figure(board: Leaderboard, format: Format) -> bytes:
    """The one figure that a pooled leaderboard has."""
    from theotune_service.pages.figures import bars, style

    return style.save(lambda: bars.scores(board), format)
