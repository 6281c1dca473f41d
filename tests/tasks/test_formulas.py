"""Losses and metrics that would be silently wrong are refused, and their sound relatives are not."""

import pytest
import torch
from sklearn.metrics import f1_score, mean_absolute_percentage_error
from torch import nn
from torch.nn import functional

from tests.training.own_code import blobs, linear, own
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


def test_accuracy_is_refused_for_labels_that_the_loss_renumbers():
    inputs, targets = blobs()
    data = dict.fromkeys(["train", "validation", "test"], (inputs, targets + 1))
    with pytest.raises(ValueError, match="shifts or renumbers"):
        facts(own(linear, **data, loss=lambda outputs, labels: functional.cross_entropy(outputs, labels - 1)))


def test_accuracy_counts_the_examples_that_a_loss_finds_too_easy():
    def hardest_half(outputs, targets):
        losses = functional.cross_entropy(outputs, targets, reduction="none")
        return losses.topk(len(losses) // 2).values.mean()

    model, (inputs, targets) = linear().requires_grad_(False), blobs(30, 1)
    expected = int((model(inputs).argmax(1) == targets).sum()) / 30
    assert own(linear, loss=hardest_half).evaluate([model], "validation")[0].score == expected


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
    ],
)
def test_arguments_go_where_their_names_say(names, truth_first):
    formula = outputs_first(eval(f"lambda {names}: ({names})"))
    assert formula("outputs", "targets") == (
        ("targets", "outputs") if truth_first else ("outputs", "targets")
    )


def with_z_loss(outputs, targets):
    return (
        functional.cross_entropy(outputs, targets, ignore_index=0)
        + 1e-4 * outputs.logsumexp(1).square().mean()
    )


@pytest.mark.parametrize(
    ("loss", "padding"),
    [(nn.CrossEntropyLoss(torch.tensor([1.0, 90, 1]), label_smoothing=0.1), -100), (with_z_loss, 0)],
)
def test_accuracy_sees_through_smoothing_and_penalties(loss, padding):
    model, (inputs, targets) = linear().requires_grad_(False), blobs(30, 1)
    expected = (model(inputs).argmax(1) == targets)[targets != padding].double().mean()
    assert own(linear, loss=loss).evaluate([model], "validation")[0].score == pytest.approx(expected)


@pytest.mark.parametrize(
    ("last", "loss"),
    [
        (nn.Identity(), functional.binary_cross_entropy_with_logits),
        (nn.Sigmoid(), functional.binary_cross_entropy),
    ],
)
def test_binary_accuracy_with_a_wrapped_loss_and_smoothed_labels(last, loss):
    inputs, targets = blobs()
    layer, labels = nn.Linear(6, 1).requires_grad_(False), targets == 0
    data = dict.fromkeys(["train", "validation", "test"], (inputs, 0.05 + 0.9 * labels))
    workload = own(
        lambda: nn.Linear(6, 1), **data, loss=lambda outputs, targets: loss(outputs[:, 0], targets)
    )
    expected = ((layer(inputs)[:, 0] > 0) == labels).double().mean()
    assert workload.evaluate([nn.Sequential(layer, last)], "test")[0].score == pytest.approx(expected)
