"""How scores, settings and spaces are written, the same in sentences, tables and figures."""

import re
from collections.abc import Mapping, Sequence

from theotune_service.verdict.fairness import Space, searched
from theotune_service.verdict.significance import Summary
from theotune_spaces.optimizers import OPTIMIZERS
from theotune_spaces.spec import Domain, Params, Range, Training, Value

MISSING = "–"
_LISTED = 3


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


def setting(
    params: Params | None, space: Space | None = None, no_effect: Mapping[str, list[Value]] | None = None
) -> str:
    """A setting, with all the values of a parameter that had `no_effect`.

    Given its space: the parameters that were searched, if any were, and those that override the task's.
    """
    if params is None:
        return MISSING
    varied = searched(space or {})
    names = [name for name in params if not varied or name in varied or name in Training.model_fields]
    texts = {name: _any_of(values) for name, values in (no_effect or {}).items()}
    return ", ".join(f"{name}={texts.get(name) or value(params[name])}" for name in names) or "defaults"


def _any_of(values: list[Value]) -> str:
    return " or ".join(map(value, values)) if len(values) <= _LISTED else f"any of {len(values):,}"


def listing(words: Sequence[str]) -> str:
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} and {words[-1]}"


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"
