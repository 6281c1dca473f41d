"""How scores, settings and spaces are written, the same in sentences, tables and figures."""

import re
from collections.abc import Sequence

from theotune_service.verdict.fairness import Space, searched
from theotune_service.verdict.significance import Summary
from theotune_spaces.optimizers import OPTIMIZERS
from theotune_spaces.spec import Domain, Params, Range

MISSING = "–"


def title(label: str, use: str) -> str:
    """A built-in optimizer's published spelling, or the name that the user gave it."""
    return OPTIMIZERS[use].title if label == use and use in OPTIMIZERS else label


def in_percent(metric: str | None) -> bool:
    return metric == "accuracy"


def with_unit(metric: str | None) -> str:
    return f"{metric} (%)" if in_percent(metric) else metric or "score"


def score(of: float | None, metric: str | None) -> str:
    if of is None:
        return MISSING
    return f"{100 * of:.2f}" if in_percent(metric) else value(of)


def mean_and_deviation(summary: Summary, metric: str | None) -> str:
    mean = score(summary.mean, metric)
    return mean if summary.std is None else f"{mean} ± {score(summary.std, metric)}"


def interval(ends: tuple[float | None, float | None] | None, metric: str | None) -> str:
    return MISSING if ends is None else f"{score(ends[0], metric)} to {score(ends[1], metric)}"


def p_value(p: float | None) -> str:
    return MISSING if p is None else "< 0.001" if p < 0.001 else f"{p:.3f}"


def value(of: object) -> str:
    if isinstance(of, float) or (isinstance(of, int) and abs(of) >= 10**6):
        text = re.sub(r"\.?0*e", "e", f"{of:.3e}") if 0 < abs(of) < 1e-3 else f"{of:.4g}"
        return text.replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")
    if isinstance(of, list):
        return f"[{', '.join(map(value, of))}]"
    return "none" if of is None else str(of).lower() if isinstance(of, bool) else str(of)


def domain(of: Domain) -> str:
    if isinstance(of, Range):
        return f"{value(of.min)} to {value(of.max)}{', log' if of.log else ''}"
    return value(of)


def setting(params: Params | None, space: Space | None = None) -> str:
    """A setting; given its space, only the parameters that were searched, if any were."""
    if params is None:
        return MISSING
    names = [name for name in searched(space or {}) if name in params] or params
    return ", ".join(f"{name}={value(params[name])}" for name in names) or "defaults"


def listing(words: Sequence[str]) -> str:
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} and {words[-1]}"


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"
