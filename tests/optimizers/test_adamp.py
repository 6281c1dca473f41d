"""Our step of AdamP against its authors' package, `adamp`."""

import adamp
import pytest
import pytorch_optimizer
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.optimizers.problems import flat, weights
from theotune_workers.optimizers.adamp import AdamP

SHAPES = [(4, 3, 2, 2), (4,), (5, 40), (1, 6), (6, 1), (3, 2, 1, 1), ()]


def gradient_for(tensor, kind, generator):
    """Random; or orthogonal to each row, or to the whole, of `tensor`; or vanishing."""
    gradient = torch.randn(tensor.shape, generator=generator, dtype=torch.float64)
    if kind in ("rows", "whole") and tensor.ndim > 1 and tensor[0].numel() > 1:
        rows, along = (one.reshape(len(one) if kind == "rows" else 1, -1) for one in (tensor, gradient))
        along = rows * (rows * along).sum(1, keepdim=True) / rows.square().sum(1, keepdim=True)
        return gradient - 0.999 * along.view(tensor.shape)
    return gradient * 1e-12 if kind == "tiny" else gradient


def channels_last(tensors):
    return [
        one.to(memory_format=torch.channels_last, copy=True) if one.ndim == 4 else one.clone()
        for one in tensors
    ]


def step_both(ours, library, kinds, seed):
    mine, theirs = (optimizer.param_groups[0]["params"] for optimizer in (ours, library))
    generator = torch.Generator().manual_seed(seed)
    for kind in kinds:
        for own, other in zip(mine, theirs, strict=True):
            other.grad = gradient_for(other, kind, generator)
            own.grad = torch.empty_like(own).copy_(other.grad)
            if kind == "partial" and torch.rand((), generator=generator) < 0.5:
                own.grad = other.grad = None
        ours.step()
        library.step()
    torch.testing.assert_close(flat(mine), flat(theirs), rtol=0, atol=1e-11)


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from(["random", "rows", "whole", "tiny", "partial"]), min_size=1, max_size=6),
    st.integers(0, 1000),
    st.fixed_dictionaries(
        {
            "eps": st.sampled_from([1e-8, 1e-3]),
            "delta": st.sampled_from([0.0, 0.1, 1.5]),
            "weight_decay": st.sampled_from([0.0, 0.3]),
        }
    ),
)
def test_it_takes_its_authors_steps(kinds, seed, setting):
    start = weights(SHAPES, seed=seed)
    ours = AdamP(channels_last(start), lr=0.05, **setting)
    step_both(ours, adamp.AdamP(start, lr=0.05, **setting), kinds, seed)


@pytest.mark.parametrize("shapes", [SHAPES, [(3,)], [(2, 3)]])
def test_it_goes_on_from_the_state_of_format_1(shapes):
    """That is pytorch_optimizer's, with contiguous moments. Where ε is nothing, its steps are the same."""
    tensors = weights(shapes)
    library = pytorch_optimizer.AdamP(tensors, lr=0.05, eps=1e-30)
    step_both(AdamP(channels_last(tensors), lr=0.05, eps=1e-30), library, ["random", "rows"], 0)
    ours = AdamP(channels_last(tensors))
    ours.load_state_dict(library.state_dict())
    step_both(ours, library, ["whole", "random"], 1)


def test_without_projection_it_is_adamw():
    start, setting = weights(SHAPES), {"lr": 0.05, "eps": 1e-3, "weight_decay": 0.3}
    ours = AdamP(channels_last(start), delta=0, **setting)
    step_both(ours, torch.optim.AdamW(start, **setting), ["random", "rows", "whole", "tiny"], 0)
