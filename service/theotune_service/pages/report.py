"""One experiment as a single HTML file that needs no service and no network."""

from base64 import b64encode

from theotune_service.pages.figures import catalogue
from theotune_service.pages.rendering import STATIC, render
from theotune_service.records import Trial
from theotune_service.verdict.standings import Findings


def report(findings: Findings, trials: list[Trial] | None = None) -> str:
    figures = catalogue.available(findings.experiment, findings.board)
    images = {name: b64encode(catalogue.figure(findings, name, "svg")).decode() for name in figures}
    return render(
        "report.html",
        experiment=findings.experiment,
        board=findings.board,
        figures=figures,
        sources={name: f"data:image/svg+xml;base64,{image}" for name, image in images.items()},
        trials=trials,
        stylesheet=(STATIC / "theotune.css").read_text(encoding="utf-8"),
    )
