"""A trial in a loop of plain torch, to compare packs with."""

import copy

import torch

from tests.training.packs import pack_of, weights
from theotune_spaces.optimizers import split_setting
from theotune_workers.optimizers.build import build_optimizer
from theotune_workers.optimizers.noise import Noise
from theotune_workers.tasks.seeding import derive_seed
from theotune_workers.training.weights import initial_model


def plain_loop(workload, one, epochs):
    """Shares only the seeds, the batches and the optimizer's constructor with the code under test."""
    model = copy.deepcopy(initial_model(workload, one.seed))
    params, options = split_setting(one.optimizer, one.params, workload.task)
    parameters = list(model.parameters())
    optimizer = build_optimizer(one.optimizer, parameters, params, options.weight_decay, Noise(one.seed))
    getattr(optimizer, "train", tuple)()
    for epoch in range(epochs):
        seed = derive_seed(one.seed, "epoch", epoch)
        for step, batch in enumerate(workload.batches(torch.Generator().manual_seed(seed))):

            def closure(batch=batch, dropout=derive_seed(seed, step)):  # noqa: B008
                optimizer.zero_grad()
                torch.manual_seed(dropout)
                loss = torch.nn.functional.cross_entropy(model(batch.inputs), batch.targets)
                loss.backward()
                if options.clip:
                    torch.nn.utils.clip_grad_norm_(parameters, options.clip)
                return loss

            if isinstance(optimizer, torch.optim.LBFGS):
                optimizer.step(closure)
            else:
                closure()
                optimizer.step()
    getattr(optimizer, "eval", tuple)()
    return {name: tensor.cpu() for name, tensor in model.state_dict().items()}


def trained(workload, trials, epochs=1):
    pack = pack_of(workload, trials)
    for _ in range(epochs):
        pack.train_epoch()
    return weights(pack)


def assert_same(found, expected):
    torch.testing.assert_close(dict(found), dict(expected), rtol=0, atol=1e-9)
