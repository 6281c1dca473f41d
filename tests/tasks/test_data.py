"""Users' data: its containers, what is held out of it, and the mistakes in it."""

import collections
import dataclasses

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from torch import nn

from tests.tasks.test_custom import Items
from tests.training.own_code import blobs, linear, own
from tests.training.packs import facts, run, trial
from theotune_workers.tasks.splitting import classes_of, hold_out

UNSPLIT = {"validation": None, "test": None}


@given(st.lists(st.integers(1, 400), min_size=2, max_size=6).filter(lambda counts: sum(counts) > 20))
def test_each_held_out_part_has_its_share_of_every_class(counts):
    classes = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    *held, rest = hold_out(len(classes), 2, classes)
    assert sorted(torch.cat([*held, rest]).tolist()) == list(range(len(classes)))
    assert set(classes[rest].tolist()) == set(range(len(counts)))
    even = min(counts) >= max(50, 0.7 * max(counts))
    for rows in held:
        for count, found in zip(counts, classes[rows].bincount(minlength=len(counts)).tolist(), strict=True):
            assert found >= (count >= 3)
            assert abs(found - count / 10) <= (count / 20 if even else 2)


@pytest.mark.parametrize("form", [lambda y: y, lambda y: y.float()[:, None], lambda y: torch.eye(2)[y]])
@pytest.mark.parametrize("container", [tuple, lambda pair: list(zip(*pair, strict=True))])
def test_a_rare_class_reaches_every_split(form, container):
    labels = (torch.arange(300) < 9).long()
    workload = own(train=container((blobs(300)[0], form(labels))), **UNSPLIT)
    positives = [int(labels[workload.data[split].rows].sum()) for split in ("train", "validation", "test")]
    assert positives == [7, 1, 1]


def test_measurements_are_not_classes():
    assert (
        classes_of(torch.rand(100))
        is classes_of(torch.arange(100.0))
        is classes_of(torch.arange(100))
        is None
    )


def test_a_split_that_lacks_a_class_is_named():
    def auc(outputs, targets):
        return roc_auc_score(targets == 0, outputs[:, 0])

    with pytest.raises(ValueError, match=r"nan on the test data.*all its targets are 1"), pytest.warns():
        facts(own(test=(blobs(30)[0], torch.ones(30, dtype=int)), metric=auc, direction="maximize"))


@pytest.mark.parametrize("container", [tuple, lambda pair: Items(pair, lambda x: x + 0 * torch.rand(()))])
@pytest.mark.parametrize(("value", "word"), [(torch.nan, "NaN"), (torch.inf, "infinity")])
def test_one_bad_cell_in_the_training_data_is_named(container, value, word):
    inputs, targets = blobs(700)
    inputs[613, 2] = value
    with pytest.raises(ValueError, match=f"example 613 of train has {word} in its inputs"):
        facts(own(linear, train=container((inputs, targets))))


def test_one_label_beyond_the_classes_is_named():
    inputs, targets = blobs(700)
    targets[400] = 3
    with pytest.raises(IndexError, match="example 400 of train has the largest target"):
        facts(own(train=(inputs, targets)))


def test_missing_targets_that_the_loss_masks_are_no_mistake():
    inputs = blobs(200)[0]
    targets = inputs[:, :3].clone()
    targets[::7, 1] = torch.nan

    def loss(outputs, targets):
        return (outputs - targets.nan_to_num())[~targets.isnan()].square().mean()

    workload = own(linear, train=(inputs, targets), loss=loss, metric="loss", **UNSPLIT)
    facts(workload)
    assert run(workload, [trial("sgd", momentum=0.5)]).popitem()[1].test < 0.01


def test_augmented_data_is_not_held_out():
    augmented = Items(blobs(), lambda inputs: inputs.flip(0) if np.random.rand() < 0.5 else inputs)
    with pytest.raises(ValueError, match="test data held out of it would be scored with that augmentation"):
        own(train=augmented, test=None)


def test_a_frame_may_mix_types_of_columns():
    inputs, targets = blobs()
    frame = pd.DataFrame(inputs[:, :4].double().numpy())
    frame["flag"], frame["count"] = targets.numpy() == 0, pd.array(range(96), dtype="Int64")
    expected = torch.cat([inputs[:, :4], (targets == 0)[:, None], torch.arange(96)[:, None]], 1).double()
    assert (
        own(train=(frame, pd.Series(targets.numpy()))).fingerprint
        == own(train=(expected, targets)).fingerprint
    )


FRAME, LABELS = pd.DataFrame(blobs()[0].numpy(), columns=list("abcdef")), pd.Series(blobs()[1].numpy())


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"train": FRAME}, "not a DataFrame"),
        ({"train": (FRAME.assign(c="red"), LABELS)}, "its column 'c' does not"),
        ({"train": (FRAME, LABELS.map(str))}, "Encode text and categories"),
        ({"train": (FRAME[::-1], LABELS)}, "one index in two orders"),
        ({"train": (FRAME, LABELS), "test": (FRAME[list("bacdef")], LABELS)}, "columns of train"),
        ({"train": ([[1.0], [2.0, 3.0], []], [0, 1, 2])}, "rows of one shape"),
    ],
)
def test_mistakes_in_tables_are_named(fields, message):
    with pytest.raises((TypeError, ValueError), match=message):
        own(**fields)


@dataclasses.dataclass
class Boxed:
    x: torch.Tensor


@pytest.mark.parametrize("box", [lambda x: collections.UserDict(x=x), Boxed, lambda x: {"x": x.numpy()}])
def test_data_inside_any_container_is_part_of_the_fingerprint(box):
    def fingerprint(change):
        inputs, targets = blobs(600)
        inputs[150, 2] += change  # in the middle of a chunk, which a printed tensor leaves out

        def collate(items):
            return box(torch.stack([x for x, _ in items])), torch.stack([y for _, y in items])

        return own(train=(inputs, targets), collate=collate).fingerprint

    assert fingerprint(0) == fingerprint(0) != fingerprint(1e-3)


class Tagger(nn.Embedding):
    def forward(self, tokens):
        return super().forward(tokens).movedim(-1, 1)


def sentences(count):
    draw = torch.Generator().manual_seed(count)
    tokens = [torch.randint(1, 9, (2 + n % 3 + n // 500,), generator=draw) for n in range(count)]
    return [(one, 1 + (one + torch.randint(2, one.shape, generator=draw)) % 3) for one in tokens]


def mean_logit(outputs, targets):
    return outputs[:, 1][targets > 0].mean()


@pytest.mark.parametrize("metric", ["accuracy", mean_logit])
@pytest.mark.parametrize("batch_first", [True, False])
@pytest.mark.parametrize(
    ("padding", "loss"),
    [
        (-100, nn.CrossEntropyLoss(torch.tensor([1.0, 2, 3, 4]))),
        (0, lambda outputs, targets: nn.functional.cross_entropy(outputs, targets, ignore_index=0)),
    ],
)
def test_batches_padded_to_different_lengths_score_as_their_tokens_do(padding, loss, batch_first, metric):
    def pad(items):
        tokens, tags = zip(*items, strict=True)
        return nn.utils.rnn.pad_sequence(tokens, batch_first), nn.utils.rnn.pad_sequence(
            tags, batch_first, padding
        )

    data = {"train": sentences(40), "validation": sentences(1200), "test": sentences(50)}
    workload = own(lambda: Tagger(9, 4), **data, collate=pad, loss=loss, metric=metric, direction="maximize")
    facts(workload)
    model = Tagger(9, 4)
    with torch.no_grad():
        ((score, found_loss),) = workload.evaluate([model], "validation")
        tokens, tags = map(torch.cat, zip(*data["validation"], strict=True))
        outputs = model(tokens)
    expected = (
        (outputs.argmax(1) == tags).double().mean() if metric == "accuracy" else mean_logit(outputs, tags)
    )
    assert (score, found_loss) == pytest.approx((float(expected), float(loss(outputs, tags))), rel=1e-4)


def test_padding_that_the_loss_counts_is_averaged_over_the_batches():
    def pad(items):
        tokens = nn.utils.rnn.pad_sequence([tokens for tokens, _ in items], True)
        return tokens, tokens[:, None].float()

    data = {"train": sentences(40), "validation": sentences(1200), "test": sentences(50)}
    workload = own(lambda: Tagger(9, 1), **data, collate=pad, loss=nn.MSELoss(), metric="loss")
    model = Tagger(9, 1).requires_grad_(False)
    errors = [(model(batch.inputs) - batch.targets).flatten() for batch in workload.held_out("validation")]
    assert workload.evaluate([model], "validation")[0].loss == pytest.approx(
        torch.cat(errors).square().mean()
    )


def test_a_target_that_the_loss_divides_by_is_named():
    inputs, targets = blobs(700)[0], torch.ones(700, 3)
    targets[613, 1] = 0
    held_out = dict.fromkeys(["validation", "test"], (inputs[:50], targets[:50]))
    with pytest.raises(ValueError, match="not finite before any training, on example 613 of train"):
        facts(
            own(
                train=(inputs, targets), **held_out, loss=lambda o, t: (o / t - 1).abs().mean(), metric="loss"
            )
        )


def test_very_many_small_classes_leave_a_tenth_a_tenth():
    assert list(map(len, hold_out(4000, 2, torch.arange(4000) // 4))) == [400, 400, 3200]
