"""Signum: step by the sign of the gradient's running mean."""

import torch


class Signum(torch.optim.Optimizer):
    def __init__(self, params, lr=1e-3, momentum=0.9, weight_decay=0.0):
        super().__init__(params, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for weights in group["params"]:
                state = self.state[weights]
                if not state:
                    state["mean"] = torch.zeros_like(weights)
                state["mean"].lerp_(weights.grad + group["weight_decay"] * weights, 1 - group["momentum"])
                weights.sub_(state["mean"].sign(), alpha=group["lr"])
