"""From the bytes of a YAML 1.2 or JSON file to plain data, within the stated limits."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode
from ruamel.yaml.reader import ReaderError

from theotune_spaces import limits
from theotune_spaces.plain import Allowance, BareFlag, RepeatedKey
from theotune_spaces.problems import SpecError, refuse, shown

_CORE = "tag:yaml.org,2002:"
_TYPED = {_CORE + name for name in ("null", "bool", "int", "float")}
_UNTYPED = {_CORE + name for name in ("str", "seq", "map", "timestamp", "merge", "value")}
_VERBATIM = ("name", "group")  # `name: 1.10` is not 1.1
_HINTS = {
    "'\\t'": "indent with spaces, not tabs",
    "'`'": "remove the ``` lines around the spec",
    "another document": "a file holds one spec; remove the second ---",
    "mapping values are not allowed": "check the indentation and that a plain space follows each colon, "
    "start comments with #, and quote text that holds a colon",
}


def read_document(body: bytes) -> dict[str, Any]:
    """The document as written. A key written twice is kept twice, for `resolve` to report."""
    if len(body) > limits.SPEC_BYTES:
        refuse(f"the spec is larger than the limit of {limits.SPEC_BYTES // 2**10} KiB")
    try:
        # JSON is YAML too, but this reader is far quicker and joins escaped surrogate pairs.
        document = json.loads(body, object_pairs_hook=_mapping)
    except (ValueError, RecursionError):
        document = _read_yaml(body)
    if document is None:
        refuse("the spec is empty; it needs `task` and `optimizers`")
    if not isinstance(document, dict):
        refuse("the spec must be a mapping, as in `task: digits`; comments start with #, not //")
    return document


def _mapping(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        mapping[RepeatedKey(key) if key in mapping else key] = value
    return mapping


class _BoundedComposer(Composer):
    """Stops parsing at the limits, not after them."""

    def __init__(self, loader: YAML) -> None:
        super().__init__(loader)
        self.warn_double_anchors = False
        self._allowance = Allowance()

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._allowance.take(self.depth)
        return super().compose_node(parent, index)


def _read_yaml(body: bytes) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.Composer = _BoundedComposer  # type: ignore[assignment]
    try:
        root = yaml.compose(body)
    except SpecError:
        raise
    except ReaderError as error:
        refuse(f"the spec is not plain text at position {error.position}: {error.reason}; save it as UTF-8")
    except MarkedYAMLError as error:
        refuse(_syntax_message(error))
    except Exception as error:  # on odd escapes and directives the library raises built-in errors
        refuse(f"the spec is not valid YAML or JSON: {shown(str(error))}")
    return None if root is None else _Expansion(yaml).value(root, 0)


def _syntax_message(error: MarkedYAMLError) -> str:
    cause = shown(", ".join(filter(None, (error.context, error.problem))), width=200)
    mark = error.problem_mark or error.context_mark
    place = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
    hints = "".join(f"; {hint}" for sign, hint in _HINTS.items() if sign in cause)
    return f"the spec is not valid YAML or JSON{place}: {cause}{hints}"


class _Expansion:
    """Nodes to data. The library's own constructor expands merges without bound and hides repeats."""

    def __init__(self, yaml: YAML) -> None:
        self._constructor = yaml.constructor
        self._allowance = Allowance()

    def value(self, node: Node, depth: int, verbatim: bool = False) -> Any:
        self._allowance.take(depth)
        if node.tag not in _TYPED and node.tag not in _UNTYPED:
            refuse(f"line {node.start_mark.line + 1}: a spec takes no tags such as {shown(str(node.tag))}")
        if isinstance(node, SequenceNode):
            return [self.value(item, depth + 1) for item in node.value]
        if isinstance(node, MappingNode):
            return self._merged(node, depth)
        typed = node.tag == _CORE + "null" if verbatim else node.tag in _TYPED
        if typed and len(node.value) <= limits.TEXT_CHARACTERS:
            # What only looks like a number, such as `0x_`, stays text for its field to refuse.
            with suppress(ValueError, LookupError, OverflowError):
                return self._constructor.construct_non_recursive_object(node)
        bare_flag = not getattr(node, "style", None) and node.value.lower() in ("yes", "no", "on", "off")
        return BareFlag(node.value) if bare_flag else node.value

    def _merged(self, node: MappingNode, depth: int) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        pairs = []
        for key, item in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key.value, str):
                refuse(f"line {line}: a key must be a word, not a list or a mapping")
            value = self.value(item, depth + 1, verbatim=depth == 0 and key.value.lower() in _VERBATIM)
            if key.tag != _CORE + "merge":
                pairs.append((key.value, value))
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    refuse(f"line {line}: `<<` merges mappings only")
                inherited |= {name: source[name] for name in source if name not in inherited}
        return inherited | _mapping(pairs)
