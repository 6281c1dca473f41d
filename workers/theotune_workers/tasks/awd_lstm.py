"""The AWD-LSTM of Merity, Keskar and Socher (2018). Sequences are time × batch."""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

EMBEDDING = 400
HIDDEN = 1150

WORD_DROPOUT = 0.1
INPUT_DROPOUT = 0.4
BETWEEN_DROPOUT = 0.25
OUTPUT_DROPOUT = 0.4
RECURRENT_DROPOUT = 0.5

ALIGNING_DEVICES = ("cuda",)

State = tuple[Tensor, Tensor]
"""One layer's hidden and cell state."""


class Prediction(NamedTuple):
    logits: Tensor
    states: list[State]
    """Detached, for the next window."""
    output: Tensor
    """Of the last layer."""
    dropped_output: Tensor


class AwdLstm(nn.Module):
    def __init__(self, words: int, layers: int) -> None:
        super().__init__()
        self.embedding = nn.Parameter(torch.empty(words, EMBEDDING).uniform_(-0.1, 0.1))
        """Also the decoder's weight."""
        self.decoder_bias = nn.Parameter(torch.zeros(words))
        widths = [EMBEDDING, *[HIDDEN] * (layers - 1), EMBEDDING]
        self.layers = nn.ModuleList(WeightDroppedLstm(*pair) for pair in pairwise(widths))

    def forward(self, tokens: Tensor, states: list[State] | None = None) -> Prediction:
        output = functional.embedding(tokens, self.embedding)
        if self.training:
            # Masking what was looked up equals masking the table's rows, without a pass over the table.
            output = (
                output * functional.dropout(output.new_ones(len(self.embedding), 1), WORD_DROPOUT)[tokens]
            )
        reached = []
        for depth, layer in enumerate(self.layers):
            inputs = self._locked_dropout(output, BETWEEN_DROPOUT if depth else INPUT_DROPOUT)
            output, state = layer(inputs, states[depth] if states else None)
            reached.append(state)
        dropped = self._locked_dropout(output, OUTPUT_DROPOUT)
        return Prediction(
            functional.linear(dropped, self.embedding, self.decoder_bias), reached, output, dropped
        )

    def _locked_dropout(self, sequence: Tensor, rate: float) -> Tensor:
        """Dropout with one mask for all time steps."""
        if not self.training:
            return sequence
        return sequence * functional.dropout(sequence.new_ones(sequence.shape[1:]), rate)


class WeightDroppedLstm(nn.Module):
    """One LSTM layer with dropout on its hidden-to-hidden weights, and `nn.LSTM`'s parameter names.

    It calls the kernel itself. `nn.LSTM` takes only its own parameters, and on CUDA moves them into a
    buffer of its own, away from the views that the optimizer steps.
    """

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.width = width
        bound = 1 / math.sqrt(width)
        self.weight_ih_l0, self.weight_hh_l0, self.bias_ih_l0, self.bias_hh_l0 = (
            nn.Parameter(torch.empty(4 * width, *columns).uniform_(-bound, bound))
            for columns in ([inputs], [width], [], [])
        )

    def forward(self, sequence: Tensor, state: State | None) -> tuple[Tensor, State]:
        if state is None:
            zeros = sequence.new_zeros(1, sequence.shape[1], self.width)
            state = zeros, zeros
        recurrent = functional.dropout(self.weight_hh_l0, RECURRENT_DROPOUT, self.training)
        weights = [self.weight_ih_l0, recurrent, self.bias_ih_l0, self.bias_hh_l0]
        if sequence.device.type in ALIGNING_DEVICES:
            sequence, state, weights = _aligned(sequence, state, weights)
        found = torch.lstm(
            sequence,
            state,
            weights,
            has_biases=True,
            num_layers=1,
            dropout=0.0,
            train=self.training,
            bidirectional=False,
            batch_first=False,
        )
        output, hidden, cell = (tensor[..., : self.width] for tensor in found)
        return output, (hidden.detach().to(sequence.dtype), cell.detach().to(sequence.dtype))


def _aligned(sequence: Tensor, state: State, weights: list[Tensor]) -> tuple[Tensor, State, list[Tensor]]:
    """With idle units added, since a GPU's fast kernels need widths that 8 divides, and 1,150 is not one.

    The weights come end to end in one buffer, as cuDNN wants them.
    """
    inputs, units = -sequence.shape[-1] % 8, -state[0].shape[-1] % 8
    by_gate = [weight.unflatten(0, (4, -1)) for weight in weights]
    paddings = (0, inputs, 0, units), (0, units, 0, units), (0, units), (0, units)
    padded = [functional.pad(*pair).flatten(0, 1) for pair in zip(by_gate, paddings, strict=True)]
    parts = torch.cat([weight.flatten() for weight in padded]).split([weight.numel() for weight in padded])
    hidden, cell = (functional.pad(tensor, (0, units)) for tensor in state)
    return functional.pad(sequence, (0, inputs)), (hidden, cell), list(map(Tensor.view_as, parts, padded))
