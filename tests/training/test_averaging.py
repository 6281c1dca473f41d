"""The mean of the iterates, and probes. A full batch makes each epoch one step, so every iterate shows."""

import pytest
import torch
from torch import nn

from tests.training.own_code import blobs, linear, normed, own
from tests.training.packs import finish, loaded, pack_of, trial, weights

FULL_BATCH = {"batch_size": 96, "precision": "float64", "epochs": 8}


def test_the_mean_of_the_later_iterates_is_scored_and_saved_with_its_own_statistics():
    scores = iter([5, 4, 4, 6, 7, 8, 9, 0])
    workload = own(normed, FULL_BATCH, metric=lambda *_: next(scores, 0), direction="maximize")
    averaged = trial("theopoula", averaging="patience", patience=2)
    pack, iterates = pack_of(workload, [averaged]), []
    for _ in range(7):
        pack.train_epoch()
        iterates.append(weights(pack)[averaged.id])
    result = finish(pack)[averaged.id]
    model = normed().double().eval()
    model.load_state_dict(loaded(dict(pack.models())[averaged.id]))

    assert result.best_epoch == 7
    for name, mean in model.named_parameters():
        torch.testing.assert_close(mean, torch.stack([one[name] for one in iterates[3:]]).mean(0))
    features = model[0](blobs()[0].double())
    torch.testing.assert_close(model[1].running_mean, features.mean(0))
    torch.testing.assert_close(model[1].running_var, features.var(0))
    inputs, targets = blobs(30, 1)
    loss = nn.functional.cross_entropy(model(inputs.double()), targets)
    assert result.validation_loss == pytest.approx(loss.item(), abs=1e-12)


def test_the_iterate_trains_on_as_if_there_were_no_mean():
    workload = own(metric=lambda *_: 0, direction="maximize")
    pack = pack_of(workload, [trial("theopoula"), trial("theopoula", averaging="patience", patience=1)])
    plain, averaged = finish(pack).values()
    assert [epoch.train_loss for epoch in plain.epochs] == [epoch.train_loss for epoch in averaged.epochs]
    same = [
        a.validation_loss == b.validation_loss for a, b in zip(plain.epochs, averaged.epochs, strict=True)
    ]
    assert same == [True, True, False, False]


@pytest.mark.parametrize(("averaging", "rate"), [("none", 0.05), ("nonmonotone", 0.5)])
def test_a_probe_cools_down_or_else_averages(averaging, rate):
    """Every batch is the same here, so the probe's half epoch is two known steps."""
    inputs, targets = blobs(1)
    train = inputs.repeat(4, 1), targets.repeat(4)
    workload = own(linear, FULL_BATCH | {"batch_size": 1}, train=train, metric="loss")
    one = trial("sgd", lr=0.5, momentum=0, averaging=averaging, weight_decay=0.3)
    pack = pack_of(workload, [one])
    pack.train_epoch()
    model = linear().double()
    model.load_state_dict(weights(pack)[one.id])
    optimizer = torch.optim.SGD(model.parameters(), rate, weight_decay=0.3)
    mean = torch.optim.swa_utils.AveragedModel(model)
    for _ in range(2):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs.double()), targets).backward()
        optimizer.step()
        mean.update_parameters(model)

    pack.probe()
    inputs, targets = blobs(30, 1)
    loss = nn.functional.cross_entropy((model if averaging == "none" else mean)(inputs.double()), targets)
    assert pack.updates()[0].probes == {1: pytest.approx(loss.item(), abs=1e-12)}


class Rebinding(nn.Linear):
    """Moves its weight in every pass, as a max-norm constraint does, or `flatten_parameters` on a GPU."""

    def forward(self, inputs):
        self.weight.data = self.weight.data.clone()
        return super().forward(inputs)


def test_the_mean_follows_a_model_that_moves_its_weights():
    def losses(model):
        workload = own(model, FULL_BATCH, metric=lambda *_: 0, direction="maximize")
        (result,) = finish(pack_of(workload, [trial("sgd", averaging="patience", patience=1)])).values()
        return [epoch.validation_loss for epoch in result.epochs]

    assert losses(lambda: Rebinding(6, 3)) == pytest.approx(losses(linear), abs=1e-9)


def test_the_mean_keeps_the_statistics_of_a_frozen_batch_norm():
    class Pretrained(nn.BatchNorm1d):
        def __init__(self):
            super().__init__(6)
            self.running_mean.fill_(3)

        def train(self, mode=True):
            return super().train(False)

    workload = own(lambda: nn.Sequential(Pretrained(), linear()), metric=lambda *_: 0, direction="maximize")
    pack = pack_of(workload, [trial("sgd", lr=0.01, averaging="patience", patience=1)])
    (result,) = finish(pack).values()
    ((_, saved),) = pack.models()
    assert result.best_epoch > 2
    assert loaded(saved)["0.running_mean"].tolist() == [3] * 6
