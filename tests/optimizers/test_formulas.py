"""Each baseline against its published update, written out in NumPy at its reference setting.

A formula takes the weights, the gradient, the step's number from 1, and a store whose entries start at 0.
"""

import math
from collections import defaultdict

import numpy as np
import pytest
import torch

from tests.optimizers.problems import flat, gradient_at, noise_of, train, weights
from theotune_spaces.optimizers import OPTIMIZERS
from theotune_workers.optimizers.build import build_optimizer
from theotune_workers.optimizers.noise import Noise

DECAY, STEPS, SHAPE = 0.01, 60, (6, 20)
LR, BETA1, BETA2, EPS = 1e-3, 0.9, 0.999, 1e-8


def averaged(store, name, value, beta):
    store[name] = beta * store[name] + (1 - beta) * value
    return store[name]


def moments(g, t, store):
    """Adam's two, corrected for their bias."""
    return averaged(store, "m", g, BETA1) / (1 - BETA1**t), averaged(store, "v", g**2, BETA2) / (1 - BETA2**t)


def sgd(theta, g, t, store):
    store["velocity"] = 0.9 * store["velocity"] + g
    return theta - 0.1 * store["velocity"]


def asgd(theta, g, t, store):
    return theta - 0.1 * g


def adam(theta, g, t, store):
    m, v = moments(g, t, store)
    return theta - LR * m / (np.sqrt(v) + EPS)


def adamw(theta, g, t, store):
    return adam(theta, g, t, store) - LR * DECAY * theta


def amsgrad(theta, g, t, store):
    m, _ = moments(g, t, store)
    store["most"] = np.maximum(store["most"], store["v"])
    return theta - LR * m / (np.sqrt(store["most"] / (1 - BETA2**t)) + EPS)


def rmsprop(theta, g, t, store):
    return theta - LR * g / (np.sqrt(averaged(store, "v", g**2, 0.99)) + EPS)


def adagrad(theta, g, t, store):
    store["sum"] = store["sum"] + g**2
    return theta - 1e-2 * g / (np.sqrt(store["sum"]) + 1e-10)


def radam(theta, g, t, store):
    m, _ = moments(g, t, store)
    limit = 2 / (1 - BETA2) - 1
    rho = limit - 2 * t * BETA2**t / (1 - BETA2**t)
    if rho <= 5:  # the paper's 4 is 5 in its authors' code and in torch
        return theta - LR * m
    rectifier = math.sqrt((rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho))
    return theta - LR * rectifier * m * math.sqrt(1 - BETA2**t) / (np.sqrt(store["v"]) + EPS)


def adabelief(theta, g, t, store):
    m = averaged(store, "m", g, BETA1)
    store["s"] = averaged(store, "s", (g - m) ** 2, BETA2) + EPS
    return theta - LR * m / (1 - BETA1**t) / (np.sqrt(store["s"] / (1 - BETA2**t)) + EPS)


def adabound(theta, g, t, store):
    moments(g, t, store)
    root = np.sqrt(store["v"] + 1e-15)  # the library's one departure from the paper
    rates = LR * math.sqrt(1 - BETA2**t) / (1 - BETA1**t) / (root + EPS)
    return theta - store["m"] * np.clip(rates, 0.1 * (1 - 1 / (1e-3 * t + 1)), 0.1 * (1 + 1 / (1e-3 * t)))


def adamp(theta, g, t, store):
    m, v = moments(g, t, store)
    update, decay = m / (np.sqrt(v) + EPS), DECAY
    for rows in (SHAPE[0], 1):  # by channel, or else by layer
        w, gradient, step = (vector.reshape(rows, -1) for vector in (theta, g, update))
        lengths = np.linalg.norm(w, axis=1, keepdims=True)
        cosines = np.abs((w / lengths * gradient).sum(1)) / np.linalg.norm(gradient, axis=1)
        if cosines.max() < 0.1 / math.sqrt(w.shape[1]):
            unit = w / (lengths + EPS)
            update, decay = (step - unit * (unit * step).sum(1, keepdims=True)).ravel(), 0.1 * DECAY
            store["projections"] += 1
            break
    return theta - LR * decay * theta - LR * update


def diffusion(t, count):
    return math.sqrt(2 * 0.1 / 1e12) * noise_of(0, t - 1, count).numpy()


def sgld(theta, g, t, store):
    return theta - 0.1 * g + diffusion(t, len(theta))


def tusla(theta, g, t, store, eta=0.0, r=0.5):
    power = np.linalg.norm(theta) ** (2 * r)
    return theta - 0.1 * (g + eta * theta * power) / (1 + math.sqrt(0.1) * power) + diffusion(t, len(theta))


def assert_follows(use, formula, **changes):
    tensors, store = weights([SHAPE]), defaultdict(float)
    theta = flat(tensors).numpy()
    for step in range(STEPS):
        g = gradient_at(torch.from_numpy(theta), step).numpy()
        coupled = 0 if use in ("adamw", "adamp") else DECAY
        theta = formula(theta, g + coupled * theta, step + 1, store, **changes)
    optimizer = build_optimizer(use, tensors, OPTIMIZERS[use].reference | changes, DECAY, Noise(0))
    np.testing.assert_allclose(train(optimizer, range(STEPS)), theta, rtol=0, atol=1e-10)
    return store


@pytest.mark.parametrize("use", sorted(OPTIMIZERS.keys() - {"theopoula"}))
def test_it_follows_its_formula(use):
    assert_follows(use, globals()[use])


def test_tusla_tames_its_regulariser_with_its_gradient():
    assert_follows("tusla", tusla, eta=0.2, r=1.5)


def test_the_problem_takes_adamp_down_both_of_its_branches():
    assert 0 < assert_follows("adamp", adamp)["projections"] < STEPS
