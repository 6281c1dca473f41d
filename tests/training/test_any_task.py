"""Whatever the data, model, loss, metric and optimizer, each score is a plain loop's or a refusal."""

import collections
import random
from functools import partial
from typing import NamedTuple

import adamp
import numpy as np
import pandas as pd
import pytest
import pytorch_optimizer
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics
from torch import nn
from torch.nn import functional
from torch.utils.data import TensorDataset

from tests.training import oracle
from tests.training.own_code import HERE, Counting, own
from tests.training.packs import facts, finish, pack_of, trial

EPOCHS, BATCH, FEATURES, CLASSES, STEPS = (
    3,
    12,
    5,
    4,
    4,
)  # as many steps as classes, so that axes can be mixed up


class Network(nn.Module):
    def __init__(self, shape, traits):
        super().__init__()
        self.shape, self.traits, self.calls = shape, traits, 0
        self.first, self.spare = nn.Linear(FEATURES, 8), nn.Linear(8, 8)
        self.norm = nn.BatchNorm1d(8, affine="frozen" not in traits) if "batch norm" in traits else nn.Tanh()
        self.last = nn.Linear(8, int(np.prod(shape)))
        self.first.bias.requires_grad_("frozen" not in traits and "batch norm" not in traits)

    def forward(self, inputs):
        hidden = self.norm(self.first(inputs["x"] if isinstance(inputs, collections.UserDict) else inputs))
        if "dropout" in self.traits:
            hidden = functional.dropout(hidden, 0.2, self.training or "random at evaluation" in self.traits)
        if "rare branch" in self.traits and self.training and random.random() < 0.4:
            hidden = hidden + self.spare(hidden)
        if "counter" in self.traits:
            self.calls += self.training
            hidden = hidden * min(1, 0.5 + self.calls / 20)
        return self.last(hidden).view(-1, *self.shape)


class Problem(NamedTuple):
    shape: tuple
    targets: object
    """From a generator and a count."""
    loss: object
    metric: object
    truth: object = None
    """The metric as a function of NumPy outputs and targets; None if the task must be refused."""


def classes(draw, count, *shape):
    return (torch.arange(count * int(np.prod(shape))) % CLASSES)[
        torch.randperm(count * int(np.prod(shape)), generator=draw)
    ].view(count, *shape)


def tags(draw, count):
    return classes(draw, count, STEPS)


def values(*shape):
    return lambda draw, count: torch.randn(count, *shape, generator=draw, dtype=torch.float64)


def flags(draw, count):
    return classes(draw, count, 1) % 2


def softmax(outputs):
    return np.exp(outputs) / np.exp(outputs).sum(1, keepdims=True)


def tagging_loss(outputs, targets, **options):
    return functional.cross_entropy(outputs.flatten(0, 1), targets.flatten(), **options)


def masked_loss(outputs, targets):
    return (functional.cross_entropy(outputs, targets, reduction="none") * (targets != 0)).sum() / (
        targets != 0
    ).sum()


def keras_style(y_true, y_pred):
    return ((y_true - y_pred).clamp(min=0) + 0.1 * (y_true - y_pred).square()).mean()


CE, MSE = functional.cross_entropy, nn.MSELoss()
SQUARE = (STEPS, CLASSES)
PROBLEMS = {
    "accuracy": Problem((CLASSES,), classes, CE, "accuracy", lambda o, t: (o.argmax(1) == t).mean()),
    "margins": Problem(
        (CLASSES,), classes, nn.MultiMarginLoss(), "accuracy", lambda o, t: (o.argmax(1) == t).mean()
    ),
    "f1": Problem(
        (CLASSES,),
        classes,
        CE,
        partial(metrics.f1_score, average="weighted"),
        lambda o, t: metrics.f1_score(t, o.argmax(1), average="weighted"),
    ),
    "log loss": Problem(
        (CLASSES,), classes, CE, metrics.log_loss, lambda o, t: metrics.log_loss(t, softmax(o))
    ),
    "own metric": Problem(
        (CLASSES,),
        classes,
        CE,
        lambda outputs, targets: outputs[targets == 1, 0].mean(),
        lambda o, t: o[t == 1, 0].mean(),
    ),
    "classes last": Problem(SQUARE, tags, tagging_loss, "accuracy", lambda o, t: (o.argmax(2) == t).mean()),
    "classes second": Problem(SQUARE, tags, CE, "accuracy", lambda o, t: (o.argmax(1) == t).mean()),
    "padding ignored": Problem(
        SQUARE,
        tags,
        partial(tagging_loss, ignore_index=0),
        "accuracy",
        lambda o, t: (o.argmax(2) == t)[t != 0].mean(),
    ),
    "padding masked": Problem(
        SQUARE,
        tags,
        masked_loss,
        metrics.balanced_accuracy_score,
        lambda o, t: metrics.balanced_accuracy_score(t[t != 0], o.argmax(1)[t != 0]),
    ),
    "one logit": Problem((1,), flags, nn.BCEWithLogitsLoss(), "accuracy", lambda o, t: ((o > 0) == t).mean()),
    "auc": Problem(
        (1,), flags, nn.BCEWithLogitsLoss(), metrics.roc_auc_score, lambda o, t: metrics.roc_auc_score(t, o)
    ),
    "r2": Problem((2,), values(2), MSE, metrics.r2_score, lambda o, t: metrics.r2_score(t, o)),
    "truth first": Problem(
        (1,),
        values(1),
        keras_style,
        keras_style,
        lambda o, t: (np.maximum(t - o, 0) + 0.1 * (t - o) ** 2).mean(),
    ),
    "root of a mean": Problem(
        (1,),
        values(),
        lambda o, t: (o[:, 0] - t).square().mean().sqrt(),
        "loss",
        lambda o, t: np.sqrt(((o[:, 0] - t) ** 2).mean()),
    ),
    "shifted": Problem(SQUARE, tags, lambda o, t: tagging_loss(o[:, :-1], t[:, 1:]), "accuracy"),
    "a sum": Problem((CLASSES,), classes, nn.CrossEntropyLoss(reduction="sum"), "loss"),
    "loss broadcasts": Problem((1,), values(), lambda o, t: (o - t).abs().mean(), "loss"),
    "metric broadcasts": Problem(
        (1,), values(), lambda o, t: MSE(o[:, 0], t), lambda o, t: np.abs(o.numpy() - t.numpy()).mean()
    ),
}


def in_a_mapping(items):
    inputs, targets = zip(*items, strict=True)
    return collections.UserDict(x=torch.stack(inputs)), torch.stack(targets)


def frames(inputs, targets):
    return pd.DataFrame(inputs.numpy()), (pd.Series if targets.ndim == 1 else pd.DataFrame)(targets.numpy())


CONTAINERS = {
    "tensors": lambda inputs, targets: (inputs, targets),
    "arrays": lambda inputs, targets: (inputs.numpy(), targets.numpy()),
    "lists": lambda inputs, targets: (inputs.tolist(), targets.tolist()),
    "frames": frames,
    "dataset": TensorDataset,
    "items": lambda inputs, targets: list(zip(inputs, targets, strict=True)),
    "mappings": TensorDataset,
}
ADAM = {"lr": 0.02, "eps": 1e-4}
OPTIMIZERS = {
    "sgd": ({"lr": 0.05}, partial(torch.optim.SGD, momentum=0.9)),
    "adam": (ADAM, torch.optim.Adam),
    "adamw": (ADAM, torch.optim.AdamW),
    "amsgrad": (ADAM, partial(torch.optim.Adam, amsgrad=True)),
    "radam": (ADAM, torch.optim.RAdam),
    "rmsprop": ({"lr": 0.003, "eps": 1e-4}, torch.optim.RMSprop),
    "adagrad": ({"lr": 0.05, "eps": 1e-4}, torch.optim.Adagrad),
    "adamp": (ADAM, adamp.AdamP),
    "adabelief": (ADAM, partial(pytorch_optimizer.AdaBelief, weight_decouple=False, rectify=False)),
    "adabound": (ADAM, partial(pytorch_optimizer.AdaBound, weight_decouple=False)),
    "torch.optim:AdamW": (ADAM, torch.optim.AdamW),
    "pytorch_optimizer:Lamb": (ADAM, pytorch_optimizer.Lamb),
    f"{HERE}:Counting": ({"lr": 0.1}, Counting),
}
TRAITS = ["dropout", "random at evaluation", "batch norm", "rare branch", "counter", "frozen"]


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize("name", PROBLEMS)
@settings(max_examples=6)
@given(
    container=st.sampled_from(list(CONTAINERS)),
    traits=st.sets(st.sampled_from(TRAITS)),
    uses=st.lists(st.sampled_from(list(OPTIMIZERS)), min_size=2, max_size=4, unique=True),
    schedule=st.sampled_from(["constant", "step", "cosine"]),
    clip=st.sampled_from([None, 0.5]),
    decay=st.sampled_from([0.0, 0.1]),
    seed=st.integers(0, 2**20),
    resumed_after=st.integers(1, EPOCHS - 1),
)
def test_every_score_is_a_plain_loop_s_or_the_task_is_refused(
    name, container, traits, uses, schedule, clip, decay, seed, resumed_after
):
    problem, draw = PROBLEMS[name], torch.Generator().manual_seed(seed)
    sizes = {"train": 3 * BATCH, "validation": 20, "test": 28}
    data = {part: (values(FEATURES)(draw, n), problem.targets(draw, n)) for part, n in sizes.items()}
    new_model = partial(Network, problem.shape, traits)
    options = {"schedule": schedule, "clip": clip}
    workload = own(
        new_model,
        {"epochs": EPOCHS, "batch_size": BATCH, "precision": "float64", "weight_decay": decay} | options,
        **{part: CONTAINERS[container](*pair) for part, pair in data.items()},
        loss=problem.loss,
        metric=problem.metric,
        direction=None if isinstance(problem.metric, str) else "minimize",
        collate=in_a_mapping if container == "mappings" else None,
    )
    trials = [trial(use, seed, **OPTIMIZERS[use][0]) for use in uses]
    if problem.truth is None:
        with pytest.raises(ValueError, match=r"^Task: .*(shifts|a sum|broadcasting)"):
            facts(workload, *trials)
        return

    facts(workload, *trials)
    pack = pack_of(workload, trials)
    for _ in range(resumed_after):
        pack.train_epoch()
    pack.probe()
    results = finish(pack_of(workload, trials[::-1], dict(pack.checkpoints())))

    def loss(outputs, targets):
        if problem.loss is keras_style:
            return keras_style(y_true=targets, y_pred=outputs)
        return problem.loss(outputs, targets.double() if problem.targets is flags else targets)

    def scores(model, part):
        outputs, targets = oracle.outputs_of(model, data[part][0]), data[part][1]
        return problem.truth(outputs.numpy(), targets.numpy()), float(loss(outputs, targets))

    for one in trials:
        new_optimizer = partial(OPTIMIZERS[one.optimizer][1], **one.params, weight_decay=decay)
        shape = {"epochs": EPOCHS, "batch_size": BATCH, "seed": seed}
        models = list(oracle.train(new_model, new_optimizer, loss, data["train"], **shape, **options))
        found = results[one.id]
        curve = [figure for epoch in found.epochs for figure in (epoch.validation, epoch.validation_loss)]
        expected = [figure for model in models for figure in scores(model, "validation")]
        assert curve == pytest.approx(expected, abs=1e-8), one.id
        best = models[found.best_epoch - 1]
        best.calls = models[-1].calls  # the test loads the best `state_dict` into the last model
        assert found.test == pytest.approx(scores(best, "test")[0], abs=1e-8), one.id
