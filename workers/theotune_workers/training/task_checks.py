"""Trying the user's task before the search, so that a mistake is named and never passes for a result."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from theotune_spaces.optimizers import split_setting
from theotune_workers.optimizers.noise import Noise
from theotune_workers.tasks import formula_checks
from theotune_workers.tasks.containers import tensors_in
from theotune_workers.tasks.copying import copy_model
from theotune_workers.tasks.criterion import made_up, outputs_first
from theotune_workers.tasks.heartbeat import beat
from theotune_workers.tasks.metrics import from_scikit_learn, takes_values
from theotune_workers.tasks.modes import for_scoring, for_training
from theotune_workers.tasks.own import OwnTask
from theotune_workers.tasks.seeding import seed_globals
from theotune_workers.tasks.workload import Batch, Evaluation, HeldOut
from theotune_workers.training.learner import Learner
from theotune_workers.training.memory import footprint
from theotune_workers.training.precision import autocast
from theotune_workers.training.rehearsal import Rehearsal
from theotune_workers.training.weights import initial_model, trainable

_SAMPLED_BATCHES = 8


def check_task(workload: OwnTask, initial: nn.Module) -> list[float | None]:
    """Raises what is wrong with a task. Gives the figures of `initial`, seed 0's model, if they repeat."""
    loss = _check_copies(workload, initial)
    model = for_scoring(copy_model(initial))
    with torch.no_grad():
        outputs, targets = _predictions(workload, model, "validation")
        _check_formulas(workload, outputs, targets)
        validation = _check_held_out(workload, "validation", outputs, targets)
        _check_held_out(workload, "test", *_predictions(workload, model, "test"))
    _check_odd_examples(workload, model)
    _check_every_example(workload, model)
    _check_training(workload, initial)
    return [] if loss is None else [loss, validation.loss, validation.score]


def _predictions(workload: OwnTask, model: nn.Module, split: HeldOut) -> tuple[list[Tensor], list[Tensor]]:
    with autocast(workload):
        (outputs,), targets = workload.predictions([model], split)
    return outputs, targets


def _pass(workload: OwnTask, model: nn.Module, batch: Batch) -> tuple[float, list[Tensor | None]]:
    """The loss of a training pass, and each parameter's gradient. It leaves no gradient behind."""
    seed_globals(0, workload.device)
    with autocast(workload):
        loss = workload.loss(for_training(model), batch, None).objective
    if not loss.requires_grad:
        raise ValueError(
            "Task: the loss does not depend on the model's parameters. Does the model or the loss leave "
            "torch, or call detach or argmax?"
        )
    loss.backward()  # `autograd.grad` refuses a reentrant checkpoint
    found = [parameter.grad for parameter in trainable(model).values()]
    model.zero_grad()
    return float(loss.detach()), [None if gradient is None else gradient.to_dense() for gradient in found]


def _check_copies(workload: OwnTask, initial: nn.Module) -> float | None:
    """Every trial trains a copy, which must reach the same parameters. Gives the loss, if a seed fixes it."""
    batch = next(workload.batches(torch.Generator().manual_seed(0)))
    try:
        loss, gradients = _pass(workload, initial_model(workload, 0), batch)
    except (RuntimeError, IndexError) as error:
        error.add_note(_described(workload, batch))
        raise
    again, of_the_copy = _pass(workload, copy_model(initial), batch)
    lost = any(one is not None and other is None for one, other in zip(gradients, of_the_copy, strict=True))
    if lost and not workload.draws_by_itself:
        raise ValueError(
            "Task: a copy of the model still calls layers of the original, which would never be trained. "
            "Reach layers through `self` in `forward`, not through a global or a stored function."
        )
    return loss if math.isclose(loss, again, rel_tol=1e-5) else None


def _described(workload: OwnTask, batch: Batch) -> str:
    """What torch's errors about types, shapes and labels leave out."""
    inputs, targets = (
        ", ".join(f"{tensor.dtype} {tuple(tensor.shape)}" for tensor in tensors_in(part))
        for part in (batch.inputs, batch.targets)
    )
    odd = workload.data["train"].odd_examples().items()
    return " ".join(
        [
            f"Task: the batch had inputs {inputs or 'without tensors'} and targets {targets}.",
            "Whole-number inputs stay whole, and cross-entropy takes a row of whole class numbers from 0.",
            *(f"{_example(workload, 'train', index).capitalize()} has {oddity}." for oddity, index in odd),
        ]
    )


def _check_formulas(workload: OwnTask, outputs: list[Tensor], targets: list[Tensor]) -> None:
    pairs = zip(outputs[:_SAMPLED_BATCHES], targets[:_SAMPLED_BATCHES], strict=True)
    shapes = outputs[0].shape[1:], targets[0].shape[1:]
    alike = [pair for pair in pairs if (pair[0].shape[1:], pair[1].shape[1:]) == shapes]
    guesses, truth = formula_checks.sample_rows(*map(torch.cat, zip(*alike, strict=True)))
    try:
        workload.formula(guesses, truth)
    except Exception:  # it needs a batch of a certain size or order
        guesses, truth = outputs[0], targets[0]
    formula_checks.check_broadcasting("loss", workload.formula, guesses, truth)
    formula_checks.check_own_state(workload.formula, guesses, truth)
    formula_checks.check_mean(workload.formula, guesses, truth)
    formula_checks.check_labels(workload.formula, guesses, truth)
    metric = workload.given.metric
    if takes_values(metric):
        formula_checks.check_values(workload.metric, workload.formula, guesses, truth)
    if callable(metric) and not from_scikit_learn(metric):
        formula_checks.check_no_memory(outputs_first(metric), guesses.cpu(), truth.cpu())
        formula_checks.check_broadcasting("metric", outputs_first(metric), guesses.cpu(), truth.cpu())


def _check_held_out(
    workload: OwnTask, split: HeldOut, outputs: list[Tensor], targets: list[Tensor]
) -> Evaluation:
    """Bad test data must not wait for the search's end. The untrained model's score on it is dropped."""
    seed_globals(0, workload.device)
    result = workload.judge(outputs, targets, split)
    if math.isinf(result.loss) and math.isfinite(_tamed(workload, split, outputs, targets).loss):
        return result  # huge outputs, as from a batch norm that has no statistics yet
    if not math.isfinite(result.loss):
        odd = workload.data[split].odd_examples()
        cause = next(
            (f": {_example(workload, split, odd[kind])} has {kind}" for kind in odd if " in " in kind), ""
        )
        kind = "NaN" if math.isnan(result.loss) else "infinite"
        raise ValueError(f"Task: the {split} loss is {kind} before any training{cause}.")
    # A correlation is NaN for outputs that are all equal, which training soon cures.
    if not _is_score(result.score) and not _is_score(_tamed(workload, split, outputs, targets).score):
        values = torch.cat([part.flatten() for part in targets]).unique()
        cause = f": all its targets are {values.item():g}" if len(values) == 1 else ""
        raise ValueError(
            f"Task: the metric is {result.score} on the {split} data before any training{cause}. "
            "Does that split lack a class, or does the metric need more examples?"
        )
    return result


def _tamed(workload: OwnTask, split: HeldOut, outputs: list[Tensor], targets: list[Tensor]) -> Evaluation:
    """The result for small outputs that differ, so that what is left to blame is the targets."""
    return workload.judge([made_up(part, seed) for seed, part in enumerate(outputs)], targets, split)


def _is_score(score: float | None) -> bool:
    return score is not None and math.isfinite(score)


def _check_odd_examples(workload: OwnTask, model: nn.Module) -> None:
    """Tries the likeliest culprits. NaN is fine where the model or the loss keeps it out of the gradient."""
    train = workload.data["train"]
    size = min(len(train), workload.task.batch_size)
    for oddity, index in train.odd_examples().items():
        batch = Batch(*next(train.batches([(index + torch.arange(size)) % len(train)], 0, workload.placed)))
        culprit = f"{_example(workload, 'train', index)} has {oddity}"
        try:
            loss, gradients = _pass(workload, model, batch)
        except Exception as error:
            error.add_note(f"Task: that was a training batch in which {culprit}.")
            raise
        if not (math.isfinite(loss) and all(one is None or one.isfinite().all() for one in gradients)):
            cause = (
                f"the training data is at fault: {culprit}"
                if " in " in oddity
                else "look at the model and the loss"
            )
            raise ValueError(f"Task: the loss or its gradient is not finite before any training; {cause}.")


@torch.no_grad()
def _check_every_example(workload: OwnTask, model: nn.Module) -> None:
    """One bad example would have every trial diverge. Data that is not in memory is tried on suspicion."""
    train, size = workload.data["train"], workload.task.batch_size
    if not (train.resident or any(" in " in oddity for oddity in train.contents.odd)):
        return

    def sound(order: Sequence[Tensor]) -> Iterator[bool]:
        for pair in train.batches(order, 0, workload.placed):
            with autocast(workload):
                loss = workload.loss(model, Batch(*pair), None).objective
            beat()
            yield math.isfinite(loss)

    model.train()
    size = min(size, len(train))
    order = (torch.arange(math.ceil(len(train) / size) * size) % len(train)).split(size)
    if (
        suspects := next((rows for rows, fine in zip(order, sound(order), strict=True) if not fine), None)
    ) is None:
        return
    while len(suspects) > 1:
        first, second = suspects.chunk(2)
        suspects = second if all(sound([first.repeat(size)[:size]])) else first
    raise ValueError(
        f"Task: the loss is not finite before any training, on {_example(workload, 'train', int(suspects))}. "
        "Does it hold NaN, or a value that the loss divides by or takes the logarithm of?"
    )


def _example(workload: OwnTask, split: str, index: int) -> str:
    source = "train" if getattr(workload.given, split) is None else split
    return f"example {int(workload.data[split].rows[index]):,} of {source}"


def _check_training(workload: OwnTask, model: nn.Module) -> None:
    frozen = {name: tensor.clone() for name, tensor in model.named_parameters() if not tensor.requires_grad}
    setting = split_setting("sgd", {"lr": 1e-3}, workload.task)
    rehearsal = Rehearsal(workload, lambda: Learner(model, "sgd", *setting, Noise(0)))
    if mishap := rehearsal.begin():
        if footprint(workload).lanes:
            mishap.error.add_note(
                "Task: a step could not be recorded. If it reads a value on the host, drop replay=True."
            )
        if not mishap.diverged:
            raise mishap.error
        return
    resumes = rehearsal.resumes()
    if changed := [
        name for name, tensor in frozen.items() if not torch.equal(tensor, model.get_parameter(name))
    ]:
        raise ValueError(
            f"Task: the model changes its frozen parameter {changed[0]}, which all trials of a pack share. "
            "Make it a buffer."
        )
    if not resumes and not workload.draws_by_itself:
        raise ValueError(
            "Task: the same steps gave another result the second time, so the model or the loss keeps "
            "something outside the model, where all trials would share it. Keep counters in the model."
        )
