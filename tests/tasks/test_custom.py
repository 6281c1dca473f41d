import random

import numpy as np
import pytest
import torch
from sklearn.metrics import r2_score
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset

from tests.training.own_code import Recurrent, blobs, convolutional, linear, own
from tests.training.packs import facts, finish, load, loaded, pack_of, run, trial
from theotune_workers.tasks import datasets
from theotune_workers.training.precision import precision
from theotune_workers.training.stack import can_stack
from theotune_workers.training.weights import initial_model


class Items(Dataset):
    def __init__(self, data, transform=lambda inputs: inputs):
        self.data, self.transform, self.reads = data, transform, 0

    def __len__(self):
        return len(self.data[1])

    def __getitem__(self, index):
        self.reads += 1
        return self.transform(self.data[0][index]), int(self.data[1][index])


class Custom(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.layer, self.spare, self.calls, self.function = linear(), linear(), 0, forward

    def forward(self, inputs):
        return self.function(self, inputs)


def epoch_of(workload, seed=0):
    return torch.cat([batch.inputs for batch in workload.batches(torch.Generator().manual_seed(seed))])


def test_the_same_data_in_any_form_gives_one_fingerprint_and_one_result():
    inputs, targets = blobs()
    arrays = inputs.numpy(), targets.numpy().astype(np.int32)
    forms = [arrays, TensorDataset(inputs, targets), Items(blobs()), list(zip(inputs, targets, strict=True))]
    expected = own().fingerprint, run(own(), [trial("sgd")])
    for form in forms:
        workload = own(train=form)
        assert (workload.fingerprint, run(workload, [trial("sgd")])) == expected


@pytest.mark.parametrize("resident_bytes", [0, 2**20])
@pytest.mark.parametrize("split", ["train", "validation", "test"])
def test_one_changed_value_changes_the_fingerprint(split, resident_bytes, monkeypatch):
    monkeypatch.setattr(datasets, "RESIDENT_BYTES", resident_bytes)
    inputs, targets = blobs(600)
    inputs[577, 2] += 1e-3
    assert own(**{split: Items((inputs, targets))}).fingerprint != own(**{split: blobs(600)}).fingerprint


def test_a_dataset_is_read_once_if_it_fits_and_gives_the_same_if_it_does_not(monkeypatch):
    def reads_and_results():
        data = Items(blobs())
        workload = own(train=data)
        data.reads = 0
        results = run(workload, [trial("sgd"), trial("adam")])
        return data.reads, results, workload.fingerprint

    reads, *expected = reads_and_results()
    monkeypatch.setattr(datasets, "RESIDENT_BYTES", 100)
    streamed_reads, *found = reads_and_results()
    assert reads == 0 and 4 * 96 <= streamed_reads < 5 * 96
    assert found == expected


@pytest.mark.parametrize("draw", [lambda: torch.rand(()), random.random, np.random.rand])
def test_random_transforms_stay_random_and_follow_the_seed(draw):
    def load_jittered():
        return own(Recurrent, train=Items(blobs(), lambda inputs: inputs + draw()))

    workload = load_jittered()
    assert torch.equal(epoch_of(workload), epoch_of(workload))
    assert not torch.equal(epoch_of(workload).sort(0).values, epoch_of(workload, 1).sort(0).values)
    assert workload.fingerprint == load_jittered().fingerprint
    one = trial("sgd")
    assert run(workload, [trial("adam"), one])[one.id] == run(workload, [one])[one.id]


def test_a_dataset_with_a_generator_of_its_own_is_not_frozen():
    generator = np.random.default_rng(0)
    workload = own(train=Items(blobs(), lambda inputs: inputs + generator.random()))
    assert not torch.equal(epoch_of(workload), epoch_of(workload))


def test_missing_splits_are_held_out_of_train():
    numbered = torch.arange(100.0)[:, None].expand(100, 6), torch.arange(100) % 3
    workload = own(train=numbered, validation=None, test=None)
    held_out = [batch.inputs for split in ("validation", "test") for batch in workload.held_out(split)]
    assert workload.examples == {"train": 80, "validation": 10, "test": 10}
    assert sorted(torch.cat([epoch_of(workload), *held_out])[:, 0].tolist()) == list(range(100))


def test_a_regression_with_a_metric_from_scikit_learn():
    inputs = blobs(300)[0].double()
    fields = {"train": (inputs, 2 * inputs[:, :3]), "validation": None, "test": None}
    workload = own(linear, loss=nn.MSELoss(), metric=r2_score, direction="maximize", **fields)
    sound, wild = run(workload, [trial("sgd", momentum=0.5), trial("sgd", lr=1e9)]).values()
    assert (workload.metric, wild.state) == ("r2_score", "diverged")
    assert sound.test > 0.99


def test_a_loss_that_raises_on_nan_lets_a_trial_diverge():
    inputs, targets = blobs()
    data = inputs, (targets == 0).float()[:, None]

    def model():
        return nn.Sequential(nn.Linear(6, 1), nn.Sigmoid())

    workload = own(model, train=data, validation=data, test=data, loss=nn.BCELoss(), metric="loss")
    results = run(workload, [trial("sgd"), trial("sgd", lr=1e30, weight_decay=1)])
    assert [one.state for one in results.values()] == ["completed", "diverged"]


def counting(model, inputs):
    model.calls += model.training
    return model.layer(inputs) * min(1, model.calls / 10)


@pytest.mark.parametrize(
    ("forward", "stacked"),
    [
        (lambda model, x: model.layer(x.mul_(2)), True),
        (lambda model, x: (model.layer if random.random() < 0.5 else model.spare)(x), True),
        (lambda model, x: model.layer(x) if model.layer(x).sum() > 0 else model.spare(x), False),
        (counting, False),
    ],
    ids=["in place", "random depth", "branching", "python state"],
)
def test_awkward_models_do_not_feel_their_pack(forward, stacked):
    workload, one = own(lambda: Custom(forward), {"precision": "float64"}), trial("sgd")
    together, alone = (run(workload, trials)[one.id] for trials in ([trial("adam"), one], [one]))
    assert can_stack(workload) is stacked
    assert together.validation_loss == pytest.approx(alone.validation_loss, abs=1e-9)


def test_a_model_that_keeps_a_result_can_be_probed():
    def keeping(model, inputs):
        model.last = model.layer(inputs)
        return model.last

    pack = pack_of(own(lambda: Custom(keeping)), [trial("sgd")])
    pack.train_epoch()
    pack.probe()
    assert pack.updates()[0].probes[1] > 0.5


def test_frozen_tied_and_lazy_layers():
    def model():
        layers = nn.Sequential(nn.LazyLinear(6), nn.Linear(6, 6), nn.Linear(6, 6), linear())
        layers[2].weight = layers[1].weight
        layers[3].requires_grad_(False)
        return layers

    workload = own(model)
    pack = pack_of(workload, [trial("adam", weight_decay=0.1), trial("adamp")])
    finish(pack)
    start = initial_model(workload, 0).state_dict()
    for _, saved in pack.models():
        end = loaded(saved)
        assert torch.equal(end["3.weight"], start["3.weight"])
        assert torch.equal(end["1.weight"], end["2.weight"])
        assert not torch.equal(end["1.weight"], start["1.weight"])


def test_convolutions_are_channels_last_unless_the_model_refuses():
    class Viewing(nn.Conv2d):
        def forward(self, inputs):
            return super().forward(inputs.view(-1, 2, 3, 1)).view(-1, 9)

    assert own(convolutional).model()[1].weight.is_contiguous(memory_format=torch.channels_last)
    (result,) = run(own(lambda: Viewing(2, 3, 3, padding=1)), [trial("sgd")]).values()
    assert result.state == "completed"


def test_a_collate_function_may_pad_and_give_several_inputs():
    def collate(items):
        tokens, targets = zip(*items, strict=True)
        inputs = {
            "tokens": nn.utils.rnn.pad_sequence(tokens, batch_first=True),
            "length": [*map(len, tokens)],
        }
        return inputs, torch.tensor(targets)

    class Bag(nn.Embedding):
        def forward(self, inputs):
            return super().forward(inputs["tokens"]).sum(1) / torch.tensor(inputs["length"])[:, None]

    data = [(torch.full((1 + index % 5,), 1 + index % 3), index % 3) for index in range(90)]
    workload = own(lambda: Bag(4, 3, 0, sparse=True), train=data, validation=None, test=None, collate=collate)
    (result,) = run(workload, [trial("sgd", lr=1)]).values()
    assert result.test == 1


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"model": linear()}, "a class or a function"),
        ({"model": lambda: None}, "not a NoneType"),
        ({"model": lambda: nn.LSTM(6, 3)}, "one tensor, not a tuple"),
        ({"loss": nn.MSELoss}, "such as nn.MSELoss()"),
        ({"loss": nn.CrossEntropyLoss(reduction="none")}, "one number for a batch"),
        ({"model": lambda: nn.Linear(6, 1), "metric": "loss"}, "cross-entropy needs"),
        ({"model": lambda: nn.Linear(6, 3, dtype=torch.complex64)}, "weight is complex"),
        ({"metric": "f1"}, "not 'f1'"),
        ({"metric": r2_score}, "needs direction"),
        ({"direction": "minimize"}, "direction of accuracy"),
        ({"train": DataLoader(TensorDataset(*blobs()))}, "not a DataLoader"),
        ({"train": (blobs()[0], blobs(5)[1])}, "of one length"),
        ({"test": blobs(0)}, "test has no examples"),
        ({"train": [{"x": 1.0}] * 4}, "items must be"),
        ({"train": blobs(2), "validation": None, "test": None}, "too few"),
        ({"validation": (blobs()[0], torch.rand(96, 3))}, "accuracy needs"),
    ],
)
def test_mistakes_are_named(fields, message):
    with pytest.raises((TypeError, ValueError), match=message):
        facts(own(**fields))


def test_a_complex_buffer_keeps_its_imaginary_part():
    def model():
        layer = linear()
        layer.register_buffer("rotation", torch.tensor([1j]))
        return layer

    assert initial_model(own(model), 0).rotation.item() == 1j


def test_a_function_named_accuracy_is_not_taken_for_a_fraction():
    def accuracy(outputs, targets):
        return 95.0

    assert own(metric=accuracy, direction="maximize").metric == "own accuracy"


def test_recurrent_layers_are_not_autocast_on_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: True)
    workloads = own(), own(Recurrent)
    for workload in workloads:
        workload.device = torch.device("cuda")
    assert [*map(precision, workloads)] == ["bfloat16", "float32"]


def test_a_name_must_lead_to_a_task():
    with pytest.raises(TypeError, match="gave a Linear"):
        load("tests.training.own_code:linear")
