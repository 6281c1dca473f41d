"""Seeded weights and gradients, and equation 8 in plain Python."""

import math

import torch

from theotune_workers.optimizers.noise import Noise

SHAPES = [(4, 3, 2, 2), (4,), (5, 4), ()]


def weights(shapes=SHAPES, dtype=torch.float64, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return [0.3 * torch.randn(shape, generator=generator, dtype=torch.float64).to(dtype) for shape in shapes]


def flat(tensors):
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


def gradient_at(theta, step):
    """Of a noisy quadratic whose curvatures span four decades."""
    target = torch.randn(len(theta), generator=torch.Generator().manual_seed(step), dtype=torch.float64)
    return (torch.logspace(-4, 0, len(theta), dtype=torch.float64) * (theta - target)).to(theta.dtype)


def set_gradients(tensors, gradient):
    for tensor, part in zip(tensors, gradient.split([tensor.numel() for tensor in tensors]), strict=True):
        tensor.grad = torch.empty_like(tensor).copy_(part.view(tensor.shape))


def train(optimizer, steps):
    """Take these steps on the noisy quadratic, and return all the weights."""
    tensors = [tensor for group in optimizer.param_groups for tensor in group["params"]]
    for step in steps:
        set_gradients(tensors, gradient_at(flat(tensors), step))
        optimizer.step()
    return flat(tensors)


def noise_of(seed, step, count):
    return Noise(seed).draw(step, count, torch.device("cpu")).double()


def equation_8(theta, gradient, xi, norm, lr=0.1, eps=0.1, beta=1e12, eta=0.0, r=3.0, weight_decay=0.0):
    """One element's next value, as the paper prints it."""
    g, root, power = gradient + weight_decay * theta, math.sqrt(lr), norm ** (2 * r)
    h = g / (1 + root * abs(g)) * (1 + root / (eps + abs(g))) + eta * theta * power / (1 + root * power)
    return theta - lr * h + math.sqrt(2 * lr / beta) * xi
