"""Checkpoints and models as bytes. They hold tensors and plain values, never code."""

import io
from typing import Any

import torch


def to_bytes(state: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    torch.save(state, buffer)
    return buffer.getvalue()


def from_bytes(saved: bytes) -> dict[str, Any]:
    return torch.load(io.BytesIO(saved), map_location="cpu", weights_only=True)
