"""Finds out whether ONNX Runtime's session options replace any of a model's weights.

Nothing lists what `add_initializer` and its kin were given. So ONNX Runtime is asked to run a tiny
model whose weights have the same names and are all empty.
"""

import mmap
from collections.abc import Iterator
from typing import Any, TypeAlias

from transom._native_session import host

_Bytes: TypeAlias = bytes | mmap.mmap
# The numbers of fields in onnx.proto.
_IR_VERSION, _GRAPH, _OPSET, _OPSET_VERSION = 1, 7, 8, 2
_NODE, _GRAPH_NAME, _INITIALIZER, _GRAPH_INPUT, _GRAPH_OUTPUT = 1, 2, 5, 11, 12
_NODE_INPUT, _NODE_OUTPUT, _OP_TYPE, _VALUE_NAME = 1, 2, 4, 1
_DIMS, _DATA_TYPE, _TENSOR_NAME = 1, 2, 8
_TYPE, _TENSOR_TYPE, _ELEMENT_TYPE = 2, 1, 1
_FLOAT, _INT64 = 1, 7
_SHAPE = "transom.shape"
# Protobuf's kinds of field, and the bytes of those that have a fixed size.
_NUMBER, _SIZED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}


def _read_number(data: _Bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while data[at] & 0x80:
        value, shift, at = value | (data[at] & 0x7F) << shift, shift + 7, at + 1
    return value | data[at] << shift, at + 1


def _spans(data: _Bytes, at: int, end: int, *path: int) -> Iterator[tuple[int, int]]:
    """Where the fields lie that this path of field numbers leads to."""
    while at < end:
        key, at = _read_number(data, at)
        if key & 7 in _FIXED_BYTES:
            at += _FIXED_BYTES[key & 7]
            continue
        size, at = _read_number(data, at)
        if key & 7 == _SIZED:
            if key >> 3 == path[0]:
                yield from _spans(data, at, at + size, *path[1:]) if path[1:] else [(at, at + size)]
            at += size


def _weight_names(model: str | _Bytes) -> list[bytes]:
    if isinstance(model, str):
        with (
            open(model, "rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            return _weight_names(data)
    spans = _spans(model, 0, len(model), _GRAPH, _INITIALIZER, _TENSOR_NAME)
    return [model[start:end] for start, end in spans]


def _number(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _number(value >> 7)


def _field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return _number(number << 3 | _NUMBER) + _number(value)
    return _number(number << 3 | _SIZED) + _number(len(value)) + value


def _probe(names: list[bytes]) -> bytes:
    """A model that reshapes its weights, which are empty lists of float32. The shape is an input,
    or ONNX Runtime would compute the results before it replaces the weights."""
    integers = _field(_TYPE, _field(_TENSOR_TYPE, _field(_ELEMENT_TYPE, _INT64)))
    shape = _field(_VALUE_NAME, _SHAPE.encode()) + integers
    parts = [_field(_GRAPH_NAME, b"probe"), _field(_GRAPH_INPUT, shape)]
    for name in names:
        copy = b"transom.copy/" + name
        node = _field(_NODE_INPUT, name) + _field(_NODE_INPUT, _SHAPE.encode())
        tensor = _field(_DIMS, 0) + _field(_DATA_TYPE, _FLOAT) + _field(_TENSOR_NAME, name)
        parts += [
            _field(_NODE, node + _field(_NODE_OUTPUT, copy) + _field(_OP_TYPE, b"Reshape")),
            _field(_INITIALIZER, tensor),
            _field(_GRAPH_OUTPUT, _field(_VALUE_NAME, copy)),
        ]
    opset = _field(_OPSET, _field(_OPSET_VERSION, 13))
    return _field(_IR_VERSION, 7) + opset + _field(_GRAPH, b"".join(parts))


def replaces_weights(options: Any, model: str | bytes) -> bool:
    """The model is a path or a file's content. Where it cannot be told, they are taken to."""
    if not hasattr(options, "add_initializer"):
        return False
    try:
        if not (names := _weight_names(model)):
            return False
        session = host().Session(
            _probe(names), options, ["CPUExecutionProvider"], enable_fallback=0
        )
        return any(weights.size for weights in session.run(None, {_SHAPE: [-1]}))
    # It refuses other types, and external weights for those that are not. Its errors have no common
    # base.
    except Exception:
        return True
