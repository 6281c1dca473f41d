import pytest
import torch
from torch import nn

from tests.training.own_code import HERE, blobs, convolutional, own
from tests.training.packs import facts, load, trial
from theotune_workers.training.memory import Footprint, pack_size
from theotune_workers.training.stack import can_stack
from theotune_workers.training.weights import Weights, initial_model


def test_the_facts_of_digits():
    found = facts(load())
    assert found == facts(load())
    assert found.parameters == 65 * 128 + 129 * 128 + 129 * 10
    assert (found.metric, found.direction, found.precision) == ("accuracy", "maximize", "float32")
    assert found.cheap and found.pack_size >= 15


def test_memory_bounds_the_pack():
    sizes = [pack_size(own(), Footprint(2**n, 2**20, lanes=0), stacked=False) for n in (20, 26, 32)]
    assert sizes[0] > sizes[1] > sizes[2] == 1


def test_a_wide_model_is_neither_stacked_nor_cheap():
    wide = own(lambda: nn.Sequential(nn.Linear(6, 2**15), nn.Linear(2**15, 3)), {"epochs": 100})
    assert not facts(wide).cheap and not can_stack(wide)


def test_mistakes_in_a_task_surface():
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        facts(own(lambda: nn.Linear(5, 3)))
    with pytest.raises(ZeroDivisionError):
        facts(own(metric=lambda outputs, targets: 1 / 0, direction="minimize"))
    with pytest.raises(ValueError, match="no parameter to train"):
        facts(own(nn.Identity))


def test_a_loss_that_would_broadcast_is_refused():
    data = blobs()[0], torch.rand(96)
    with pytest.raises(ValueError, match="broadcasting"):
        facts(own(lambda: nn.Linear(6, 1), train=data, loss=nn.MSELoss(), metric="loss"))


@pytest.mark.parametrize("split", ["validation", "test"])
def test_bad_held_out_data_surfaces_before_the_search(split):
    inputs, targets = blobs()
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        facts(own(**{split: (inputs[:, :5], targets)}))
    inputs[50, 0] = torch.nan
    with pytest.raises(ValueError, match=f"{split} loss is NaN"):
        facts(own(**{split: (inputs, targets)}))


@pytest.mark.parametrize(
    ("one", "error", "message"),
    [
        (trial(f"{HERE}:Breaking", lr=0.1, at=1), ArithmeticError, "the user's mistake"),
        (trial(f"{HERE}:Assigning", rate=0.1), ValueError, "no argument 'rate'"),
        (trial(f"{HERE}:Unsaveable", lr=0.1), TypeError, "cannot be resumed"),
    ],
)
def test_mistakes_in_an_optimizer_surface(one, error, message):
    with pytest.raises(error, match=message):
        facts(own(), one)


def test_one_compiled_graph_serves_every_trial():
    """What a pack relies on with CUDA, shown with a backend that needs no GPU."""
    workload, graphs = own(convolutional), []
    batch = next(workload.batches(torch.Generator().manual_seed(0)))
    loss = torch.compile(workload.loss, dynamic=False, backend=lambda graph, _: graphs.append(graph) or graph)
    counts = []
    for seed in range(3):
        member = Weights(initial_model(workload, seed))
        member.backward(loss(member.model, batch, None).objective)
        assert member.gradient.any()
        counts.append(len(graphs))
    assert counts[0] == counts[-1] > 0
