import math
import random
from statistics import fmean, stdev

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from tests.tasks.published_data import load, losses_on_one_batch, require
from theotune_spaces.messages import TrialRecord
from theotune_spaces.resolve import resolve
from theotune_workers.tasks.awd_lstm import AwdLstm, WeightDroppedLstm
from theotune_workers.tasks.downloads import DataError
from theotune_workers.training.pack import Pack


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Penn Treebank's layout, with lines of nine words that count up from a random start."""
    monkeypatch.setenv("THEOTUNE_DATA", str(tmp_path))
    (tmp_path / "ptb").mkdir()
    draw = random.Random(0)
    for split, lines in (("train", 60), ("valid", 20), ("test", 16)):
        starts = [draw.randrange(20) for _ in range(lines)]
        text = "".join(" ".join(f"w{(start + n) % 20}" for n in range(9)) + " \n" for start in starts)
        (tmp_path / "ptb" / f"ptb.{split}.txt").write_text(text)
    return tmp_path / "ptb"


def as_library_lstm(layer):
    twin = nn.LSTM(layer.weight_ih_l0.shape[1], layer.width)
    twin.load_state_dict(layer.state_dict())
    return twin


@pytest.mark.parametrize(("layers", "count"), [(1, 5_293_200), (2, 13_632_400), (3, 24_221_600)])
def test_parameter_counts_are_those_of_the_papers_models(layers, count):
    with torch.device("meta"):
        assert sum(tensor.numel() for tensor in AwdLstm(10_000, layers).parameters()) == count


def test_idle_units_change_no_output_state_or_gradient(monkeypatch):
    monkeypatch.setattr("theotune_workers.tasks.awd_lstm.ALIGNING_DEVICES", ["cpu"])
    layer = WeightDroppedLstm(5, 11).eval()
    sequence, state = torch.randn(7, 3, 5), (torch.randn(1, 3, 11), torch.randn(1, 3, 11))
    results = []
    for one in (layer, as_library_lstm(layer)):
        output, reached = one(sequence, state)
        results.append((output, reached, torch.autograd.grad(output.square().sum(), [*one.parameters()])))
    torch.testing.assert_close(*results)


def test_the_real_corpus_has_its_published_size():
    require("ptb")
    workload = load("ptb/lstm1")
    assert workload.examples == {"train": 929_589, "validation": 73_760, "test": 82_430}
    assert (workload.words, workload.official) == (10_000, True)


@pytest.mark.parametrize("layers", [1, 2, 3])
def test_each_model_takes_steps_on_real_text_with_falling_loss(layers):
    require("ptb")
    first, second, third = losses_on_one_batch(load(f"ptb/lstm{layers}", batch_size=2), 3, 1.0)
    assert first == pytest.approx(math.log(10_000), abs=0.05)
    assert first > second > third


def test_the_gradient_reaches_the_dropped_recurrent_weights():
    layer, sequence = WeightDroppedLstm(8, 32), torch.randn(6, 3, 8)
    output, _ = layer(sequence, None)
    output.square().sum().backward()
    kept = layer.weight_hh_l0.grad != 0
    assert kept.float().mean().item() == pytest.approx(0.5, abs=0.03)

    # Torch's own LSTM, given the weights that survived, scaled by 1 / 0.5.
    twin = as_library_lstm(layer)
    twin.weight_hh_l0.data *= 2 * kept
    expected, _ = twin(sequence)
    expected.square().sum().backward()
    torch.testing.assert_close(output, expected)
    torch.testing.assert_close(layer.weight_hh_l0.grad, 2 * kept * twin.weight_hh_l0.grad)
    assert not torch.equal(layer(sequence, None)[0], output)  # the next pass draws a new mask


def test_each_dropout_has_its_rate_and_one_mask_across_time():
    model = AwdLstm(1000, 2)
    seen = []
    for layer in model.layers:
        layer.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0]))
    tokens = torch.arange(400).repeat(2, 2)  # each word is in two streams, at both time steps
    with torch.no_grad():
        dropped_output = model(tokens).dropped_output
    absent = (seen[0] == 0).all(2)
    assert absent.float().mean().item() == pytest.approx(0.1, abs=0.04)
    assert torch.equal(absent[:, :400], absent[:, 400:])
    for dropped, rate in ((seen[0][:, ~absent[0]], 0.4), (seen[1], 0.25), (dropped_output, 0.4)):
        assert torch.equal(dropped[0] == 0, dropped[1] == 0)
        assert (dropped == 0).float().mean().item() == pytest.approx(rate, abs=0.01)
    survived = seen[0] != 0
    torch.testing.assert_close(seen[0][survived], model.embedding[tokens][survived] / (0.9 * 0.6))


def test_the_loss_adds_both_penalties_and_carries_a_detached_state(folder):
    workload = load("ptb/lstm1", batch_size=2)
    model, batch = workload.model(), next(workload.batches(torch.Generator().manual_seed(0)))
    torch.manual_seed(1)
    objective, carried = workload.loss(model, batch, None)
    torch.manual_seed(1)
    logits, _, output, dropped = model(batch.inputs)
    penalties = 2 * (dropped**2).mean() + ((output[1:] - output[:-1]) ** 2).mean()
    torch.testing.assert_close(objective, cross_entropy(logits.movedim(2, 1), batch.targets) + penalties)
    torch.testing.assert_close(carried[0][0][0], output[-1])
    assert not any(tensor.requires_grad for tensor in carried[0])
    torch.manual_seed(1)
    assert workload.loss(model, batch, carried).objective != objective


def test_perplexity_is_that_of_one_pass_of_torchs_lstm_over_the_whole_text(folder):
    workload = load("ptb/lstm2")
    model, text = workload.model().eval(), workload.streams["test"]
    assert text.shape == (160, 1)  # three windows
    with torch.no_grad():
        model.embedding *= 20  # so that the predictions depend on the carried state
        output = model.embedding[text[:-1]]
        for layer in model.layers:
            output, _ = as_library_lstm(layer)(output)
        loss = cross_entropy(output[:, 0] @ model.embedding.T + model.decoder_bias, text[1:, 0]).item()
        (result,) = workload.evaluate([model], "test")
    assert result == pytest.approx((math.exp(loss), loss), rel=1e-5)


def test_windows_tile_the_text_with_the_recipes_lengths_and_scale_the_rate(folder):
    (folder / "ptb.train.txt").write_text("a b c d e f\n" * 40_000)
    workload = load("ptb/lstm1", batch_size=2)
    batches = list(workload.batches(torch.Generator().manual_seed(0)))
    inputs, targets = (torch.cat(parts) for parts in list(zip(*batches, strict=True))[:2])
    assert len(inputs) >= 140_000 - 2
    assert torch.equal(inputs[:, 0], torch.arange(len(inputs)) % 7)
    assert torch.equal(targets, (inputs + 1) % 7)
    assert all(batch.rate_scale == len(batch.inputs) / 70 for batch in batches)
    assert workload.steps_per_epoch == pytest.approx(len(batches), rel=0.02)

    lengths = [len(batch.inputs) for batch in batches[:-1]]
    long, short = [n for n in lengths if n > 52], [n for n in lengths if n <= 52]
    assert len(short) / len(lengths) == pytest.approx(0.05, abs=0.015)
    assert (fmean(long), stdev(long), fmean(short)) == pytest.approx((70, 5, 35), abs=1.5)


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float64"])
def test_a_pack_learns_a_text_under_theopoula(folder, precision):
    workload = load("ptb/lstm1", batch_size=2, epochs=3, precision=precision)
    params = {"lr": 5, "eps": 100, "beta": "inf"}
    spec = resolve({"task": workload.task.model_dump(), "optimizers": {"theopoula": params}})
    trial = TrialRecord(id="a", optimizer="theopoula", setting=0, params=params, seed=0, phase="confirm")
    pack = Pack(spec, workload, workload.device, [trial], {})
    while pack.live:
        pack.train_epoch()
    assert pack.updates()[0].test < 21 / 2  # guessing among 21 words gives 21


def test_a_batch_too_wide_for_the_text_is_refused(folder):
    with pytest.raises(DataError, match="600 words: too few for a batch size of 300"):
        load("ptb/lstm1", batch_size=300)


def test_a_truncated_text_is_named(folder):
    (folder / "ptb.valid.txt").write_text("w1 w2 \nw3 w")
    with pytest.raises(DataError, match=r"ptb\.valid\.txt is damaged"):
        load("ptb/lstm1")
