"""Prepares, for the extension, the arrays that it does not read directly."""

import contextlib
import importlib
import reprlib
import sys
from typing import Any

import numpy as np

_DLPACK_CUDA_DEVICES = (2, 13)  # kDLCUDA and kDLCUDAManaged.
_DLPACK_DEFAULT_STREAM = 1  # CUDA's 0 is not allowed there, as it has two meanings.
_MAX_QUOTED_CHARACTERS = 80


def one_line(value: object) -> str:
    """The value's text, cut to what an error message may quote."""
    text = " ".join(str(value).split())
    return text if len(text) <= _MAX_QUOTED_CHARACTERS else text[:_MAX_QUOTED_CHARACTERS] + "..."


def shown(value: object) -> str:
    return one_line(reprlib.repr(value))


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def prepare(op: str, named: dict[str, Any], keep_whole_numbers: bool) -> dict[str, Any]:
    """Makes each argument a plain NumPy array, unless it has DLPack.

    Python's numbers have no type of their own, so lists of them take that of the call's arrays.
    """
    leaves = {name: _first_leaf(value) for name, value in named.items()}
    lists = [name for name, leaf in leaves.items() if type(leaf) in (int, float)]
    for name, value in named.items():
        if isinstance(value, list | tuple) and getattr(leaves[name], "requires_grad", False):
            raise ValueError(f"{op}: {name} is a list of tensors that require a gradient")
        if type(value) in (int, float, str, bytes) or value is None:
            raise _not_an_array(op, name, value)
    arrays = {name: _as_array(op, name, value) for name, value in named.items()}

    typed = [array for name, array in arrays.items() if name not in (*lists, "indices")]
    for name in lists:
        if name == "indices" or (keep_whole_numbers and arrays[name].dtype.kind == "i"):
            continue
        dtype = _numpy_dtype(typed[0]) if typed else np.dtype(np.float32)
        converted = arrays[name].astype(dtype)
        if dtype.kind in "iu" and not np.array_equal(converted, arrays[name]):
            raise ValueError(f"{op}: {name} has values that the other arrays' {dtype} cannot hold")
        arrays[name] = converted
    return arrays


def _first_leaf(value: Any) -> Any:
    max_axes = 64  # NumPy's limit, which also ends the walk through a list that holds itself.
    for _ in range(max_axes):
        if not isinstance(value, list | tuple) or not value:
            break
        value = value[0]
    return value


def _not_an_array(op: str, name: str, value: object) -> TypeError:
    return TypeError(
        f"{op}: {name} must be an array, a tensor or nested lists of numbers, "
        f"but is {'None' if value is None else 'of type ' + type(value).__name__}"
    )


def _as_array(op: str, name: str, value: Any) -> Any:
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{op}: the mask of {name} would be ignored; pass {name}.filled(value)")
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        return value
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{op}: {name} must have rows of equal length") from error
    if array.dtype.kind in "OUS":
        if isinstance(value, list | tuple | np.ndarray):
            raise TypeError(f"{op}: {name} must hold only numbers that fit in 64 bits")
        raise _not_an_array(op, name, value)
    return array


def _numpy_dtype(array: Any) -> Any:
    if isinstance(array, np.ndarray):
        return array.dtype.newbyteorder("=")
    dtype = getattr(array, "dtype", "float32")
    name = getattr(dtype, "name", str(dtype)).removeprefix("torch.")
    return bfloat16() if name == "bfloat16" else np.dtype(name)


def bfloat16() -> Any:
    try:
        return np.dtype(importlib.import_module("ml_dtypes").bfloat16)
    except ImportError as error:
        raise TypeError("NumPy holds bfloat16 only after `pip install ml_dtypes`") from error


def torch_stream(tensor: Any) -> int:
    """The address of the stream on which PyTorch is now queueing work for the tensor's GPU."""
    return int(sys.modules["torch"].cuda.current_stream(tensor.device).cuda_stream)


def export(array: Any, stream: int) -> object:
    """A DLPack capsule of `array`, ready for work on the given CUDA stream."""
    device = getattr(array, "__dlpack_device__", None)
    on_gpu = device is not None and device()[0] in _DLPACK_CUDA_DEVICES
    if on_gpu:
        # TensorFlow refuses every stream. It waits for its own work before it exports instead.
        with contextlib.suppress(RuntimeError):
            return _capsule(array, stream=stream or _DLPACK_DEFAULT_STREAM)
    return _capsule(array)


def _capsule(array: Any, **options: object) -> object:
    try:
        return array.__dlpack__(**options)
    except BufferError:
        # Read-only memory can be exported only by DLPack 1, which older producers do not know.
        return array.__dlpack__(**options, max_version=(1, 0))


class _Result:
    """A finished result on a GPU, offered through DLPack."""

    def __init__(self, capsule: object, device: tuple[int, int]) -> None:
        self._capsule = capsule
        self._device = device

    def __dlpack__(self, **options: object) -> object:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device


def like(array: Any, capsule: object) -> Any:
    """The result as an array of the same library as `array`, since NumPy has none on a GPU."""
    result = _Result(capsule, (_DLPACK_CUDA_DEVICES[0], array.__dlpack_device__()[1]))
    if hasattr(array, "__array_namespace__"):
        library = array.__array_namespace__()
    else:
        library = sys.modules[type(array).__module__.partition(".")[0]]
    if library.__name__ == "tensorflow":
        return library.experimental.dlpack.from_dlpack(capsule)
    return library.from_dlpack(result) if hasattr(library, "from_dlpack") else result
