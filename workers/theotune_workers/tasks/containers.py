"""The forms in which users hold their data, and the tensors inside a batch of any form."""

import copy
import dataclasses
import sys
from collections.abc import Callable, Mapping, MutableMapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map
from torch.utils.data import IterableDataset, StackDataset, TensorDataset


def as_dataset(name: str, data: Any, collated: bool) -> Any:
    """Something with a length whose items are `(input, target)`. If `collated`, they may be anything."""
    if _is_columns(data, collated):
        sizes = [len(part) for part in data]
        if len(sizes) != 2 or sizes[0] != sizes[1]:
            raise ValueError(f"Task: {name} must be inputs and targets of one length, not of {sizes}.")
        _check_alignment(name, *data)
        parts = [_column(name, part, collated) for part in data]
        data = TensorDataset(*parts) if all(map(torch.is_tensor, parts)) else StackDataset(*parts)
    indexed = hasattr(data, "__getitem__") and hasattr(data, "__len__")
    if not indexed or isinstance(data, IterableDataset | str | Mapping) or _is_array(data):
        raise TypeError(
            f"Task: {name} must be (inputs, targets) as tensors, arrays, DataFrames or lists, "
            f"or a Dataset with a length, not a {type(data).__name__}."
        )
    if not len(data):
        raise ValueError(f"Task: {name} has no examples.")
    return data


def check_columns(splits: Mapping[str, Any]) -> None:
    """Refuses DataFrames whose columns differ between the splits, since a tensor has only their order."""
    for side in range(2):
        columns = {
            name: list(data[side].columns)
            for name, data in splits.items()
            if isinstance(data, tuple | list) and len(data) == 2 and hasattr(data[side], "columns")
        }
        for name, found in columns.items():
            if found != columns.get("train", found):
                raise ValueError(f"Task: {name} must have the columns of train, in the same order.")


def map_tensors(change: Callable[[Tensor], Tensor], batch: Any) -> Any:
    """A batch with each tensor changed, also inside a tokenizer's mapping or a dataclass."""

    def leaf(value: Any) -> Any:
        if isinstance(value, Tensor):
            return change(value)
        if isinstance(value, MutableMapping):
            value = copy.copy(value)
            value.update(map_tensors(change, dict(value)))
        elif isinstance(value, SimpleNamespace) or dataclasses.is_dataclass(value):
            value = copy.copy(value)
            fields = getattr(value, "__dict__", {})
            fields.update(map_tensors(change, dict(fields)))
        return value

    return change(batch) if isinstance(batch, Tensor) else tree_map(leaf, batch)


def tensors_in(batch: Any) -> list[Tensor]:
    found: list[Tensor] = []
    map_tensors(lambda tensor: found.append(tensor) or tensor, batch)  # type: ignore[func-returns-value]
    return found


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__")


def _is_columns(data: Any, collated: bool) -> bool:
    """Whether a sequence holds inputs and targets side by side, and is not a list of items."""
    if not isinstance(data, tuple | list) or not data:
        return False
    if all(map(_is_array, data)):
        return len(data) <= 2 or not collated
    if len(data) != 2 or not all(_is_array(part) or isinstance(part, list | tuple | range) for part in data):
        return False
    two_items = isinstance(data, list) and all(len(part) == 2 for part in data)
    return not two_items


def _check_alignment(name: str, inputs: Any, targets: Any) -> None:
    pandas = sys.modules.get("pandas")
    if pandas and all(isinstance(part, pandas.DataFrame | pandas.Series) for part in (inputs, targets)):
        first, second = inputs.index, targets.index
        if not first.equals(second) and set(first) == set(second):
            raise ValueError(
                f"Task: the inputs and targets of {name} have one index in two orders. Align them with "
                "targets.loc[inputs.index], or pass .to_numpy() of each to pair them by position."
            )


def _column(name: str, part: Any, collated: bool) -> Any:
    """Inputs or targets as one tensor, or else as a list for `collate` to join."""
    if isinstance(part, Tensor):
        return part.detach()
    try:
        return _numbers(part)
    except (TypeError, ValueError, RuntimeError) as error:
        items = np.asarray(part).tolist() if _is_array(part) else list(part)
        if collated or isinstance(items[0], Mapping):
            return items
        text = [str(label) for label in getattr(part, "columns", ()) if not _holds_numbers(part[label])]
        where = f"its column {text[0]!r} does not" if text else f"it does not ({error})"
        raise TypeError(
            f"Task: {name} must hold numbers in rows of one shape, but {where}. "
            "Encode text and categories as numbers, or pass collate."
        ) from None


def _numbers(part: Any) -> Tensor:
    if not _is_array(part) and len(part) and isinstance(part[0], Tensor):
        return torch.stack(list(part)).detach()
    kinds = {getattr(one, "kind", "O") for one in part.dtypes} if hasattr(part, "iterrows") else {"O"}
    if kinds <= set("biuf") and len(set(part.dtypes)) > 1:  # pandas would go by way of Python's objects
        part = part.to_numpy(np.float64 if "f" in kinds or part.isna().any(axis=None) else np.int64)
    array = np.asarray(part)
    if array.dtype.hasobject:  # nullable columns, or a row in each cell
        cells = part.to_numpy(object, na_value=np.nan) if hasattr(part, "isna") else array
        array = np.array(cells.tolist())
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))


def _holds_numbers(column: Any) -> bool:
    return np.asarray(column).dtype.kind in "biuf" or getattr(column.dtype, "kind", "O") in "biuf"
