import itertools

import pytest

from tests.spaces.specs import load, space, with_optimizers
from theotune_spaces.plan import budget, confirm_seeds, grid, plan, sampler_for, search_seeds
from theotune_spaces.rungs import PROBE_EPOCHS

FOUR = "{lr: [1, 2], eps: [1, 2]}"
TWENTY = "{lr: [1, 2, 3, 4], eps: [1, 2, 3, 4, 5]}"
CONTINUOUS = "{lr: {min: 1, max: 2}}"
SIX = "{lr: [1, 2], averaging: patience, patience: {min: 3, max: 5}}"


@pytest.mark.parametrize(
    ("entry", "search", "sampler", "settings"),
    [
        (FOUR, "{}", "grid", 4),
        (FOUR, "{trials: 8}", "grid", 4),
        (FOUR, "{trials: 4}", "grid", 4),
        (FOUR, "{trials: 3}", "tpe", 3),
        (FOUR, "{sampler: grid, trials: 8}", "grid", 4),
        (FOUR, "{sampler: random, trials: 8}", "random", 4),
        (TWENTY, "{}", "grid", 20),
        (TWENTY, "{sampler: QMC}", "qmc", 15),
        (CONTINUOUS, "{}", "tpe", 15),
        (CONTINUOUS, "{sampler: gp, trials: 40}", "gp", 40),
        (SIX, "{}", "tpe", 6),
        ("{lr: 1}", "{trials: 9}", "grid", 1),
    ],
)
def test_sampler_and_budget(entry, search, sampler, settings):
    spec = load(with_optimizers(f"adam: {entry}", f"search: {search}"))
    assert (sampler_for(spec, "adam"), budget(spec, "adam")) == (sampler, settings)


def test_a_grid_has_every_point_once():
    points = [(point["lr"], point["patience"], point["averaging"]) for point in grid(space(f"adam: {SIX}"))]
    assert points == list(itertools.product([1, 2], [3, 4, 5], ["patience"]))
    assert list(grid(space("m:C"))) == [{}]
    assert list(grid(space("m:C: {betas: [[1, 2]]}"))) == [{"betas": [1, 2]}]


def test_seeds():
    spec = load(with_optimizers("adam", "seed: 7\nsearch: {seeds: 2}\nconfirm: {seeds: 3}"))
    assert (search_seeds(spec), confirm_seeds(spec)) == ([7, 8], [1007, 1008, 1009])


@pytest.mark.parametrize("off", ["0", "{top: 0}", "{seeds: 0}"])
def test_confirmation_off(off):
    spec = load(with_optimizers("adam", f"confirm: {off}"))
    assert (confirm_seeds(spec), plan(spec).confirm_trials) == ([], 0)


def test_the_cost_without_pruning():
    cost = plan(load(with_optimizers(f"adam: {FOUR}, sgd: {{lr: 1}}", "search: {seeds: 3, pruner: none}")))
    assert (cost.trials, cost.confirm_trials) == ((4 + 1) * 3, (2 + 1) * 5)
    assert cost.epochs == cost.max_epochs == 30 * 30


def test_the_most_it_can_cost_counts_probes():
    cost = plan(load(with_optimizers(f"adam: {TWENTY}", "search: {pruner: asha}")))
    assert cost.max_epochs - cost.epochs == 20 * len(cost.optimizers["adam"].rungs) * PROBE_EPOCHS > 0
