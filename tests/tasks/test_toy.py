import pytest
import torch

from tests.training.packs import load, run, trial
from theotune_workers.tasks.toy import Point


@pytest.mark.parametrize("theta", [-5.0, -1.01, -0.5, 0.0, 0.9, 1.0, 5.0])
@pytest.mark.parametrize("c", [1.0, 2.0])
def test_the_gradient_is_the_papers(theta, c):
    point = Point().double()
    point.theta.data.fill_(theta)
    point(c).backward()
    pull = theta if abs(theta) <= 1 else theta / abs(theta)
    assert point.theta.grad.item() == pytest.approx(2 * c * pull + 30 * theta**29, rel=1e-12)


def test_the_weight_is_two_for_three_quarters_of_the_draws():
    batches = load("toy", batch_size=1000).batches(torch.Generator().manual_seed(0))
    weights = torch.cat([batch.inputs for batch in batches])
    assert set(weights.tolist()) == {1, 2}
    assert (weights == 2).double().mean() == pytest.approx(0.75, abs=0.02)


def test_theopoula_converges_where_sgd_explodes_and_adaptive_methods_crawl():
    trials = [trial("theopoula", lr=0.01), trial("sgd", lr=1e-3), *map(trial, ["adam", "amsgrad", "rmsprop"])]
    trials[-1] = trial("rmsprop", lr=1e-2)  # torch's default
    theopoula, sgd, *adaptive = run(load("toy"), trials).values()
    assert theopoula.epochs[0].validation == pytest.approx(4.0, abs=1e-6)
    assert theopoula.epochs[19].validation < 0.01
    assert (sgd.state, sgd.epochs_done) == ("diverged", 1)
    assert [one.test for one in adaptive] == pytest.approx([4.545, 4.559, 3.589], abs=5e-4)


def test_the_score_is_the_final_distance_and_not_the_best():
    (result,) = run(load("toy", epochs=30), [trial("theopoula", lr=0.01, beta=100)]).values()
    distances = [epoch.validation for epoch in result.epochs]
    assert result.validation == result.test == distances[-1] > min(distances)
