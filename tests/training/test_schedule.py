import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.training.own_code import own
from tests.training.packs import run, trial
from theotune_spaces.messages import Epoch
from theotune_spaces.spec import Training
from theotune_workers.training.schedule import rate_factor, starts_averaging


def curve_of(scores):
    return [
        Epoch(epoch=number, train_loss=1, validation=score, validation_loss=score, lr=1)
        for number, score in enumerate(scores, 1)
    ]


def unit_rate():
    return torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1.0)


@pytest.mark.parametrize(("epochs", "last_high"), [(200, 150), (32, 24), (20, 15), (4, 3), (1, 1)])
def test_the_step_keeps_its_proportion(epochs, last_high):
    curve = curve_of([1] * epochs)
    factors = [rate_factor(Training(schedule="step"), curve[:n], epochs, "maximize") for n in range(epochs)]
    assert factors == [1] * last_high + [0.1] * (epochs - last_high)


def test_a_trial_reports_the_rates_of_torchs_cosine():
    optimizer = unit_rate()
    scheduler, expected = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 4), []
    for _ in range(4):
        expected.append(0.05 * scheduler.get_last_lr()[0])
        optimizer.step()
        scheduler.step()
    (result,) = run(own(), [trial("sgd", lr=0.05, schedule="cosine")]).values()
    assert [epoch.lr for epoch in result.epochs] == pytest.approx(expected)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.integers(0, 9), max_size=20), st.integers(1, 5), st.sampled_from(["min", "max"]))
def test_the_plateau_is_torchs(scores, patience, mode):
    optimizer = unit_rate()
    # torch's patience counts the epochs that it lets pass; ours counts the one that drops the rate too.
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, mode, 0.5, patience - 1, 0, eps=0)
    for score in scores:
        scheduler.step(score)
    options = Training(schedule="plateau", patience=patience, decay_factor=0.5)
    assert rate_factor(options, curve_of(scores), 99, f"{mode}imize") == optimizer.param_groups[0]["lr"]


@pytest.mark.parametrize(
    ("averaging", "losses", "fires_at"),
    [
        ("patience", [9, 8, 8, 8, 8, 8, 8, 8], 7),
        ("patience", [9, 10, 10, 10, 10, 7, 8, 8, 8, 8, 8], 11),
        ("patience", [9, 8, 7, 6, 5, 4, 3, 2], None),
        ("nonmonotone", [1, 2, 3, 4, 5, 6, 7, 8], 7),
        ("nonmonotone", [9, 8, 8, 8, 8, 8, 8, 8], None),
        ("nonmonotone", [9, 8, 7, 6, 5, 4, 3, 8.5], 8),
        ("nonmonotone", [9, 8, 7, 6, 5, 4, 3, 7.5], None),
        ("none", [1, 2, 3, 4, 5, 6, 7, 8], None),
    ],
)
def test_averaging_starts_at_the_right_epoch(averaging, losses, fires_at):
    curve, options = curve_of(losses), Training(averaging=averaging)
    fired = (n for n in range(1, len(curve) + 1) if starts_averaging(options, curve[:n], "minimize"))
    assert next(fired, None) == fires_at
