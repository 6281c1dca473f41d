"""The mistakes in a loss or a metric that raise no error, such as broadcasting, sums and state."""

import math
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from theotune_workers.tasks.criterion import Criterion, Formula, made_up
from theotune_workers.tasks.digests import Digest
from theotune_workers.tasks.links import predicts_values
from theotune_workers.tasks.pairing import pairing
from theotune_workers.tasks.seeding import seed_globals

_ROWS = (11, 13, 17, 19, 23)  # primes, one of which is the size of no other axis
_SHUFFLES = 4


def sample_rows(outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """A few examples with targets from all over their range, in a number that no other axis has."""
    if not outputs.ndim or not targets.ndim or len(outputs) != len(targets):
        return outputs, targets
    count = next(size for size in _ROWS if size not in (*outputs.shape[1:], *targets.shape[1:]))
    by_target = targets.reshape(len(targets), -1)[:, 0].double().argsort()
    rows = by_target[torch.linspace(0, len(targets) - 1, count).round().long()]
    return outputs[rows], targets[rows]


def check_broadcasting(name: str, formula: Formula, outputs: Tensor, targets: Tensor) -> None:
    """Refuses a formula that sets every output against every target, as (n, 1) minus (n,) does."""
    with warnings.catch_warnings(record=True) as said, suppress(Exception):  # it may need more examples
        warnings.simplefilter("always")
        guesses, truth = outputs.clone(), targets.clone()
        with _Crossings(guesses, truth) as watch:
            formula(guesses, truth)
    torch_noticed = any("Using a target size" in str(warning.message) for warning in said)
    if watch.found or torch_noticed or _pairs_only_when_reshaped(formula, outputs, targets):
        given = (("n", *tensor.shape[1:]) for tensor in (outputs, targets))
        shapes = [str(shape).replace("'", "") for shape in given]
        raise ValueError(
            f"Task: the {name} is broadcasting outputs {shapes[0]} against targets {shapes[1]}, so it does "
            "not compare each output with its own target alone. Give both one shape, with squeeze(-1) or "
            "[:, None]. Where all pairs are meant, give both sides the same number of axes."
        )


def check_mean(criterion: Criterion, outputs: Tensor, targets: Tensor) -> None:
    """Refuses a loss that grows with its batch faster than a contrastive one, whose growth is logarithmic."""
    if not outputs.ndim or not targets.ndim:
        return

    def grows(times: int) -> bool:
        batches = (
            (torch.cat([outputs] * n), torch.cat([targets] * n)) for n in (times, 2 * times, 4 * times)
        )
        try:
            one, two, four = (_value(criterion, *batch) for batch in batches)
        except RuntimeError:  # it takes batches of one size alone
            return False
        return abs(two - one) > 0.2 * abs(one) and (four - two) / (two - one) > 1.3

    if grows(1) and grows(4):
        raise ValueError(
            "Task: the loss is a sum over its batch, so its values on splits of different sizes could not be "
            'compared. Use reduction="mean", or divide by len(outputs).'
        )


def check_own_state(criterion: Criterion, outputs: Tensor, targets: Tensor) -> None:
    """Refuses a loss that learns or counts: all trials share it, and no optimizer or checkpoint has it."""
    with torch.enable_grad():
        guesses = outputs.detach().requires_grad_()
        loss = criterion(guesses, targets)
    if loss.grad_fn is None:
        raise ValueError("Task: the loss has no gradient. Does it leave torch, or call detach or argmax?")
    if any(leaf is not guesses for leaf in _leaves(loss.grad_fn)):
        raise ValueError(
            "Task: the loss has parameters, which no optimizer would train. Move them into the model and "
            "return them among its outputs or, if they are meant to be fixed, call requires_grad_(False)."
        )
    states = []
    for _ in range(2):
        _value(criterion, outputs, targets)
        held = getattr(criterion.loss, "__dict__", {}) | getattr(criterion.loss, "_buffers", {})
        states.append(
            {name: Digest(one).text for name, one in held.items() if isinstance(one, int | float | Tensor)}
        )
    if changed := [name for name, state in states[1].items() if state != states[0].get(name)]:
        raise ValueError(
            f"Task: the loss changes its `{changed[0]}` at every call, but all trials share one loss. "
            "Keep that in the model."
        )


def check_no_memory(metric: Formula, outputs: Tensor, targets: Tensor) -> None:
    """Refuses a metric that adds up its calls. One that is merely random differs from the start."""
    values = []
    with warnings.catch_warnings(action="ignore"), suppress(Exception):  # it may need more examples
        values += [_value(metric, outputs, targets) for _ in range(2)]
        for seed, rows in enumerate([slice(None), slice(1, None), slice(None, -2)]):
            with suppress(Exception):
                _value(metric, made_up(outputs[rows], seed), targets[rows])
        values.append(_value(metric, outputs, targets))
    if len(values) < 3 or not all(map(math.isfinite, values)):
        return
    first, again, last = values
    repeats = partial(math.isclose, rel_tol=1e-5, abs_tol=1e-9)
    if (repeats(again, first) or repeats(again, 2 * first)) and not repeats(last, first):
        raise ValueError(
            "Task: the metric remembers its earlier calls, so each score would mix in other epochs and "
            "other trials. Reset it in every call: each gets a whole split."
        )


def check_labels(criterion: Criterion, outputs: Tensor, targets: Tensor) -> None:
    """Refuses a binary cross-entropy that labels of -1 or 2 let fall without end."""
    if outputs.numel() != targets.numel() or not ((targets < 0) | (targets > 1)).any():
        return
    try:
        binary = pairing(criterion, outputs, targets).chance is torch.sigmoid
    except Exception:  # it refuses made-up values, which a binary cross-entropy does not
        return
    sure = torch.where(targets > 0.5, 50, -50).reshape(outputs.shape).to(outputs)
    if binary and _value(criterion, sure, targets) < 0:
        raise ValueError(
            f"Task: binary cross-entropy needs targets from 0 to 1, but they run from {targets.min():g} to "
            f"{targets.max():g}. Turn the labels into 0 and 1."
        )


def check_values(name: str, criterion: Criterion, outputs: Tensor, targets: Tensor) -> None:
    """Refuses a regression metric for outputs that the loss does not take as the targets' values."""
    counted, axis, chance, _ = pairing(criterion, outputs, targets)
    converted = axis is not None or chance is torch.sigmoid or outputs.numel() != targets.numel()
    if not converted and not predicts_values(criterion, outputs, targets, counted):
        raise ValueError(
            f"Task: {name} would compare the outputs with the targets, but the loss is not least where they "
            "are equal. If it transforms either, as with exp, log or sigmoid, call the metric from a "
            "function of your own that does the same."
        )


def _value(formula: Formula, outputs: Tensor, targets: Tensor) -> float:
    seed_globals(0, outputs.device)
    with torch.no_grad():
        return float(formula(outputs.clone(), targets.clone()))


def _leaves(root: Any) -> Iterator[Tensor]:
    """The tensors that a backward pass from here would give a gradient."""
    waiting, seen = [root], {root}
    for node in waiting:
        if hasattr(node, "variable"):
            yield node.variable
        new = {one for one, _ in node.next_functions if one is not None} - seen
        seen |= new
        waiting += new


def _pairs_only_when_reshaped(formula: Formula, outputs: Tensor, targets: Tensor) -> bool:
    """Whether the targets' order matters only in another shape: the sign of broadcasting outside torch."""

    if (
        outputs.numel() == targets.numel()
    ):  # an absolute error ignores the order while all errors have one sign
        outputs = targets.reshape(outputs.shape).to(outputs.dtype)

    def order_matters(truth: Tensor) -> bool | None:
        draw = torch.Generator().manual_seed(0)
        shuffled = [truth[torch.randperm(len(truth), generator=draw)] for _ in range(_SHUFFLES)]
        with warnings.catch_warnings(action="ignore"), suppress(Exception):
            first, *others = (_value(formula, outputs, one) for one in (truth, *shuffled))
            if math.isfinite(first):
                return not all(math.isclose(first, other, rel_tol=1e-5, abs_tol=1e-9) for other in others)
        return None

    if targets.ndim < 1 or order_matters(targets) is not False:
        return False
    return any(order_matters(other) for other in (targets.squeeze(), targets[:, None], targets[..., None]))


class _Crossings(TorchDispatchMode):
    """Notices an element-wise operation in which a missing axis sets all outputs against all targets."""

    def __init__(self, outputs: Tensor, targets: Tensor) -> None:
        super().__init__()
        self.found = False
        self._examples = len(outputs) if outputs.ndim and len(outputs) in _ROWS else -1
        self._origins = WeakIdKeyDictionary({outputs: {"outputs"}})
        self._origins[targets] = {"targets"}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        sources = [one for one in tree_leaves(args) if isinstance(one, Tensor) and one in self._origins]
        origins = set().union(*(self._origins[one] for one in sources))
        for made in tree_leaves(result) if origins else ():
            if isinstance(made, Tensor):
                self._origins[made] = origins
                if (
                    torch.Tag.pointwise in func.tags
                    and len(origins) > 1
                    and len({s.ndim for s in sources}) > 1
                ):
                    axes = [list(one.shape).count(self._examples) for one in (made, *sources)]
                    self.found |= axes[0] > max(axes[1:])
        return result
