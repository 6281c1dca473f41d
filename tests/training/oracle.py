"""A trial as its user would write it in plain torch. It imports nothing of the product.

It follows the manual for what a seed decides: the initial weights, each epoch's order, and each step's draws.
"""

import copy
import hashlib
import math
import random

import numpy as np
import torch


def seed_of(*path):
    return int.from_bytes(hashlib.blake2b(repr(path).encode(), digest_size=4).digest())


def seed_all(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def factor(schedule, epoch, epochs):
    if schedule == "cosine":
        return (1 + math.cos(math.pi * epoch / epochs)) / 2
    return 0.1 if schedule == "step" and epoch >= round(0.75 * epochs) else 1


def train(
    new_model,
    new_optimizer,
    loss,
    data,
    *,
    epochs,
    batch_size,
    seed,
    schedule="constant",
    clip=None,
    closure=False,
):
    """The model after each epoch, in float64 and ready to evaluate. `batch_size` must divide the data."""
    inputs, targets = data
    seed_all(seed_of(seed, "weights"))
    model = new_model().double()
    seed_all(seed_of(seed, "optimizer"))
    optimizer = new_optimizer([tensor for tensor in model.parameters() if tensor.requires_grad])
    rates = [group.get("lr") for group in optimizer.param_groups]
    for epoch in range(epochs):
        for group, rate in zip(optimizer.param_groups, rates if schedule != "constant" else [], strict=False):
            group["lr"] = rate * factor(schedule, epoch, epochs)
        model.train()
        getattr(optimizer, "train", tuple)()
        epoch_seed = seed_of(seed, "epoch", epoch)
        order = torch.randperm(len(targets), generator=torch.Generator().manual_seed(epoch_seed))
        for step, rows in enumerate(order.split(batch_size)):

            def backward(rows=rows, draws=seed_of(epoch_seed, step)):  # noqa: B008
                model.zero_grad()
                seed_all(draws)
                with torch.enable_grad():
                    value = loss(model(inputs[rows]), targets[rows])
                    value.backward()
                if clip:
                    torch.nn.utils.clip_grad_norm_(model.parameters(), clip)
                return value

            if not isinstance(optimizer, torch.optim.LBFGS):
                backward()
            seed_all(seed_of(seed_of(epoch_seed, step), "optimizer"))
            optimizer.step(backward) if closure else optimizer.step()
        getattr(optimizer, "eval", tuple)()
        snapshot = copy.deepcopy(model)
        snapshot.eval()
        yield snapshot


def outputs_of(model, inputs):
    seed_all(0)
    with torch.no_grad():
        return model(inputs)
