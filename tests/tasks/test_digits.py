import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_digits

from tests.training.packs import load, run, trial
from theotune_workers.tasks.supervised import full_steps


def test_the_splits_are_scikit_learns_digits_with_each_image_once():
    rows = [torch.column_stack([16 * inputs, targets]) for inputs, targets in load().splits.values()]
    images, labels = load_digits(return_X_y=True)
    expected = [[*image, label] for image, label in zip(images.tolist(), labels.tolist(), strict=True)]
    assert sorted(torch.cat(rows).tolist()) == sorted(expected)


def test_the_papers_setting_learns_them():
    (result,) = run(load(), [trial("theopoula")]).values()
    assert result.test > 0.95


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 5000), st.integers(2, 300))
def test_no_batch_is_tiny_and_little_is_left_out(examples, batch_size):
    sizes = [len(part) for part in torch.arange(examples).split(batch_size)]
    kept = sizes[: full_steps(examples, batch_size)]
    assert kept == [examples] or min(kept) >= max(2, batch_size / 2)
    assert examples - sum(kept) <= batch_size / 2


@pytest.mark.parametrize(("seed", "same"), [(0, True), (1, False)])
def test_the_generator_fixes_the_order(seed, same):
    first, second = (next(load().batches(torch.Generator().manual_seed(one))) for one in (0, seed))
    assert torch.equal(first.inputs, second.inputs) is same
