"""Checkpoints and models as bytes.

Both hold tensors and plain values. Objects of the user's own code go into a checkpoint as pickles, which are
opened only by a worker that runs that code anyway.
"""

import io
import pickle
import weakref
from types import SimpleNamespace
from typing import Any

import cloudpickle
import torch
from torch.optim import Optimizer


def to_bytes(state: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    torch.save(state, buffer)
    return buffer.getvalue()


def from_bytes(saved: bytes) -> dict[str, Any]:
    return torch.load(io.BytesIO(saved), map_location="cpu", weights_only=True)


def to_pickle(value: Any) -> torch.Tensor:
    """Any objects, with the memory that their tensors share. In a checkpoint, bytes would grow by half."""
    buffer = io.BytesIO()
    torch.save(value, buffer, pickle_module=SimpleNamespace(__name__="cloudpickle", Pickler=_Pickler))
    return torch.frombuffer(bytearray(buffer.getbuffer()), dtype=torch.uint8)


def from_pickle(saved: torch.Tensor) -> Any:
    return torch.load(io.BytesIO(saved.numpy().data), pickle_module=pickle, weights_only=False)


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Optimizer):  # its own way keeps three attributes, and drops the rest
            return object.__new__, (type(value),), vars(value), None, None, _set_attributes
        if isinstance(value, weakref.ref) and value() is not None:
            return weakref.ref, (value(),)
        return super().reducer_override(value)


def _set_attributes(target: Any, attributes: dict[str, Any]) -> None:
    vars(target).update(attributes)
