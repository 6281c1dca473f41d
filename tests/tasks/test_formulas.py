"""Losses and metrics that would be silently wrong are refused, and their sound relatives are not."""

import statistics
from functools import partial

import pytest
import torch
from sklearn.metrics import f1_score, get_scorer, mean_absolute_percentage_error, r2_score
from torch import nn
from torch.nn import functional

from tests.training.own_code import blobs, own
from tests.training.packs import facts
from theotune_workers.tasks.criterion import outputs_first


def regression(outputs, shape, **fields):
    data = blobs()[0], 1 + torch.rand(96, *shape, generator=torch.Generator().manual_seed(0))
    fields = {
        "loss": lambda o, t: (o.sum(1) - t.view(len(t), -1).sum(1)).abs().mean(),
        "metric": "loss",
    } | fields
    return own(
        lambda: nn.Linear(6, outputs), **dict.fromkeys(["train", "validation", "test"], data), **fields
    )


class Learned(nn.Module):
    def __init__(self, learns=True):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(()), requires_grad=learns)

    def forward(self, outputs, targets):
        return (self.scale * (outputs - targets)).square().mean()


class Annealed:
    calls = 0

    def __call__(self, outputs, targets):
        self.calls += 1
        return (outputs - targets).square().mean() + (self.calls > 1000) * outputs.abs().mean()


SCALE = nn.Parameter(torch.ones(()))


@pytest.mark.parametrize(
    ("outputs", "shape", "fields", "message"),
    [
        (1, (), {"loss": nn.SmoothL1Loss()}, "loss is broadcasting"),
        (1, (), {"loss": nn.PoissonNLLLoss()}, "loss is broadcasting"),
        (
            2,
            (2,),
            {"loss": lambda o, t: (o - t).abs().mean() + (o[:, :1] - t[:, 0]).abs().mean()},
            "broadcasting",
        ),
        (1, (), {"metric": nn.L1Loss(), "direction": "minimize"}, "metric is broadcasting"),
        (
            1,
            (1,),
            {"metric": lambda o, t: abs(o.numpy().ravel() - t.numpy()).mean(), "direction": "minimize"},
            "metric is broad",
        ),
        (1, (1,), {"loss": lambda o, t: (o - t).norm()}, "a sum over its batch"),
        (1, (1,), {"loss": lambda o, t: (o - t).square().sum() + o.abs().mean()}, "a sum over its batch"),
        (1, (1,), {"loss": Learned()}, "loss has parameters"),
        (1, (1,), {"loss": lambda o, t: (SCALE * o - t).abs().mean()}, "loss has parameters"),
        (1, (1,), {"loss": Annealed()}, "changes its `calls`"),
        (1, (1,), {"loss": lambda o, t: (o.detach() - t).abs().mean()}, "does not depend on the model"),
        (1, (1,), {"metric": f1_score, "direction": "maximize"}, "f1_score needs class numbers"),
        (3, (), {"metric": mean_absolute_percentage_error, "direction": "minimize"}, "needs"),
    ],
)
def test_it_is_refused(outputs, shape, fields, message):
    with pytest.raises(ValueError, match=message):
        facts(regression(outputs, shape, **fields))


def ranking(outputs, targets):
    gaps = outputs - outputs.T
    return (functional.softplus(-gaps) * (targets[:, None] > targets)).mean()


def contrastive(outputs, targets):
    return functional.cross_entropy(20 * outputs @ targets.T, torch.arange(len(outputs)))


def supervised_contrastive(outputs, targets):
    others = ~torch.eye(len(outputs), dtype=torch.bool)
    alike = ((10 * targets[:, None]).long() == (10 * targets).long()) & others
    units = functional.normalize(outputs)
    chances = (10 * units @ units.T).masked_fill(~others, -1e9).log_softmax(1)
    return -((chances * alike).sum(1) / alike.sum(1).clamp(min=1)).mean()


def quantiles(outputs, targets):
    errors, levels = targets[:, None] - outputs, torch.tensor([0.1, 0.5, 0.9])
    return torch.maximum(levels * errors, (levels - 1) * errors).mean()


@pytest.mark.parametrize(
    ("outputs", "shape", "fields"),
    [
        (1, (), {"loss": ranking}),
        (4, (4,), {"loss": contrastive}),
        (4, (), {"loss": supervised_contrastive}),
        (1, (1,), {"loss": lambda o, t: (o[::2] - o[1::2] - t[::2]).abs().mean()}),
        (3, (), {"loss": quantiles}),
        (4, (4,), {"loss": lambda o, t: (o - t).square().sum() / len(o)}),
        (1, (1,), {"loss": Learned(learns=False)}),
        (1, (), {"metric": lambda o, t: abs(o.mean() - t.mean()), "direction": "minimize"}),
        (1, (), {"metric": lambda o, t: (o[:, 0] > t).sum(), "direction": "minimize"}),
    ],
)
def test_it_is_accepted(outputs, shape, fields):
    assert len(facts(regression(outputs, shape, **fields)).untrained) == 3


@pytest.mark.parametrize(
    ("names", "truth_first"),
    [
        ("outputs, targets", False),
        ("input, target", False),
        ("y, t", False),
        ("a, b", False),
        ("y_pred, y_true", False),
        ("predicted_labels, true_scores", False),
        ("y, target_probs", False),
        ("y, teacher_logits", False),
        ("y_test, y_pred", True),
        ("y_true, y_pred", True),
        ("labels, logits", True),
        ("targets, outputs", True),
        ("y, y_hat", True),
        ("q, p", False),
        ("student, logits", False),
        ("label_dist, y", False),
        ("labels, true_labels", False),
        *((names, True) for names in ("y_true, y", "actual, forecast", "y, outputs", "yt, yp", "t, p")),
        *((names, True) for names in ("obs, pred", "y_true, y_model", "real, predicted", "x, x_hat")),
    ],
)
def test_arguments_go_where_their_names_say(names, truth_first):
    formula = outputs_first(eval(f"lambda {names}: ({names})"))
    assert formula("outputs", "targets") == (
        ("targets", "outputs") if truth_first else ("outputs", "targets")
    )


class Running:
    def __init__(self, reduce):
        self.errors, self.reduce = [], reduce

    def __call__(self, outputs, targets):
        self.errors.append((outputs - targets).abs().mean().item())
        return self.reduce(self.errors)


@pytest.mark.parametrize("reduce", [statistics.mean, sum])
def test_a_metric_that_adds_up_its_calls_is_refused_but_one_that_logs_them_is_not(reduce):
    facts(regression(1, (1,), metric=Running(lambda errors: errors[-1]), direction="minimize"))
    with pytest.raises(ValueError, match="remembers its earlier calls"):
        facts(regression(1, (1,), metric=Running(reduce), direction="minimize"))


@pytest.mark.parametrize(("no", "yes"), [(1, 2), (-1, 1)])
def test_binary_cross_entropy_is_refused_for_other_labels_unless_it_converts_them(no, yes):
    inputs, targets = blobs()
    data = dict.fromkeys(
        ["train", "validation", "test"], (inputs, torch.where(targets[:, None] > 0, yes, no))
    )
    check = partial(own, lambda: nn.Linear(6, 1), metric="loss", **data)
    facts(check(loss=lambda o, t: functional.binary_cross_entropy_with_logits(o, (t == yes).float())))
    with pytest.raises(ValueError, match=f"from 0 to 1, but they run from {no} to {yes}"):
        facts(check(loss=nn.BCEWithLogitsLoss()))


@pytest.mark.parametrize(
    "loss",
    [
        nn.PoissonNLLLoss(),
        nn.KLDivLoss(reduction="batchmean"),
        lambda o, t: functional.mse_loss(functional.softplus(o), t),
        lambda o, t: functional.mse_loss(o, t.log()),
        lambda o, t: functional.mse_loss(2 * o.sigmoid(), t),
        lambda o, t: functional.l1_loss(0.3 * o + 1.5, t),
    ],
)
def test_a_regression_metric_is_refused_where_the_loss_transforms_the_values(loss):
    with pytest.raises(ValueError, match="not least where they are equal"):
        facts(regression(1, (1,), loss=loss, metric=r2_score, direction="maximize"))


def test_a_transform_that_overflows_at_the_targets_is_refused_too():
    data = dict.fromkeys(["train", "validation", "test"], (blobs()[0], 200 + torch.arange(96.0)[:, None]))
    with pytest.raises(ValueError, match="not least where they are equal"):
        facts(
            own(
                lambda: nn.Linear(6, 1),
                **data,
                loss=nn.PoissonNLLLoss(),
                metric=r2_score,
                direction="maximize",
            )
        )


def test_a_term_that_rewards_the_order_is_no_transform():
    def loss(outputs, targets):
        return (outputs[:, 0] - targets).square().mean() + ranking(outputs, targets)

    assert len(facts(regression(1, (), loss=loss, metric=r2_score, direction="maximize")).untrained) == 3


def test_a_scorer_is_refused_with_what_to_pass():
    with pytest.raises(TypeError, match="is a scorer"):
        own(metric=get_scorer("f1_macro"), direction="maximize")
