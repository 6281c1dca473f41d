"""Accuracy and scikit-learn's metrics read outputs and targets as the loss does."""

from functools import partial

import pytest
import torch
from sklearn import metrics
from torch import nn
from torch.nn import functional

from tests.training.own_code import blobs, linear, own
from tests.training.packs import facts


def scored(outputs, targets, **fields):
    """The score of a model that gives these outputs, in a task that has passed its checks."""
    data = dict.fromkeys(["train", "validation", "test"], (outputs, targets))
    if "metric" in fields:
        fields["direction"] = "maximize"
    workload = own(lambda: nn.PReLU(init=1.0), **data, **fields)
    facts(workload)
    return workload.evaluate([nn.Identity()], "test")[0].score


def noise(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(1))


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


HEAVY = {"weight": torch.tensor([1.0, 90, 1]), "label_smoothing": 0.1}


@pytest.mark.parametrize(
    "loss",
    [
        partial(functional.cross_entropy, **HEAVY),
        lambda o, t: functional.cross_entropy(o, t, **HEAVY),
        lambda o, t: (o.softmax(1) @ torch.arange(3.0) - t).square().mean(),
    ],
)
def test_accuracy_under_a_loss_that_raises_other_classes_too(loss):
    outputs, targets = noise(96, 3), blobs()[1]
    assert scored(outputs, targets, loss=loss) == pytest.approx(
        metrics.accuracy_score(targets, outputs.argmax(1))
    )


@pytest.mark.parametrize("void", [255, 0])
def test_a_loss_that_picks_hard_pixels_still_leaves_out_the_void_ones(void):
    def hardest(outputs, targets):
        losses = functional.cross_entropy(outputs, targets, ignore_index=void, reduction="none").flatten()
        return losses.topk(len(losses) // 10).values.mean()

    outputs, targets = noise(20, 3, 4, 4), torch.tensor([1, 2, void, 1, 2]).repeat(64).view(20, 4, 4)
    expected = (outputs.argmax(1) == targets)[targets != void].double().mean()
    assert scored(outputs, targets, loss=hardest) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("loss", "masks"),
    [
        (lambda o, t: (t * (o - t).square()).mean(), False),
        (lambda o, t: ((o - t).abs() - 0.6).relu().mean(), False),
        (lambda o, t: (o - t).square().mean() + 0.1 * o.diff(dim=0).abs().mean(), False),
        (lambda o, t: (o - t)[t != 0].abs().mean(), True),
        (lambda o, t: (o - t)[t > 1e-3].abs().mean(), True),
    ],
)
def test_a_target_of_zero_is_padding_only_where_the_loss_masks_it(loss, masks):
    outputs, targets = noise(60), torch.tensor([0.0, 2, 3, 0, 7]).repeat(12)
    kept = (targets != 0) | (not masks)
    expected = metrics.r2_score(targets[kept], outputs[kept])
    assert scored(outputs, targets, loss=loss, metric=metrics.r2_score) == pytest.approx(expected)


def focal(outputs, targets):
    losses = functional.binary_cross_entropy_with_logits(outputs, targets, reduction="none")
    return ((1 - (-losses).exp()) ** 2 * losses).mean()


@pytest.mark.parametrize(
    "loss",
    [
        focal,
        lambda o, t: functional.binary_cross_entropy_with_logits(o, 0.05 + 0.9 * t),
        lambda o, t: functional.mse_loss(o.sigmoid(), t),
    ],
)
def test_one_logit_is_a_probability_under_any_binary_loss(loss):
    outputs, targets = noise(96), (blobs()[1] == 0).float()
    assert scored(outputs, targets, loss=loss) == pytest.approx(metrics.accuracy_score(targets, outputs > 0))
    for metric in (metrics.log_loss, metrics.mean_squared_error):
        expected = metric(targets, outputs.sigmoid())
        assert scored(outputs, targets, loss=loss, metric=metric) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("loss", "kept"),
    [
        (lambda o, t: (o - t)[(t > 0) & (t < 8)].abs().mean(), lambda t: (t > 0) & (t < 8)),
        (lambda o, t: (d := (o - t)[t > 0].abs()).mean() + 0.1 * d.max(), lambda t: t > 0),
        (lambda o, t: (d := (o - t)[t > 0].abs()).sort().values[: len(d) * 4 // 5].mean(), lambda t: t > 0),
        (lambda o, t: (o - t).abs().topk(len(t) // 4).values.mean(), torch.isfinite),
        (lambda o, t: (t - o).relu().mean() + 0 * o.mean(), torch.isfinite),
        (lambda o, t: (o - t)[::2].abs().mean(), torch.isfinite),
    ],
)
def test_a_mask_may_cover_many_values(loss, kept):
    outputs, targets = noise(60), torch.linspace(-2, 10, 60)
    expected = metrics.r2_score(targets[kept(targets)], outputs[kept(targets)])
    workload = own(
        lambda: nn.PReLU(), test=(outputs, targets), loss=loss, metric=metrics.r2_score, direction="maximize"
    )
    assert workload.evaluate([nn.Identity()], "test")[0].score == pytest.approx(expected)


@pytest.mark.parametrize("loss", [nn.L1Loss(), lambda o, t: -(t * o.log()).sum(1).mean()])
def test_proportions_are_compared_as_they_are(loss):
    outputs, targets = noise(2, 60, 2).softmax(2)
    expected = metrics.r2_score(targets, outputs)
    assert scored(outputs, targets, loss=loss, metric=metrics.r2_score) == pytest.approx(expected)


def test_one_hot_targets_score_as_their_classes_do_and_empty_rows_not_at_all():
    outputs, labels = noise(96, 2), blobs()[1]
    score = partial(scored, outputs, torch.eye(3, 2)[labels])
    chances, labels = outputs.softmax(1)[labels < 2, 1], labels[labels < 2]
    assert score() == pytest.approx(metrics.accuracy_score(labels, chances > 0.5))
    assert score(metric=metrics.f1_score) == metrics.f1_score(labels, chances > 0.5)
    for metric in (metrics.average_precision_score, metrics.log_loss):
        assert score(metric=metric) == pytest.approx(metric(labels, chances))
