"""Convolution, transposed convolution and pooling with TensorFlow's and PyTorch's answers.

`transom.tf` mirrors `tf.nn`, and `transom.torch` mirrors `torch.nn.functional`. Neither needs its
framework. Bad input raises `ValueError`, or `TypeError` for a wrong type.
"""

import typing as _typing

from transom import provider as provider
from transom import tf as tf
from transom import torch as torch
from transom._loader import core as _extension
from transom._networks import Card, Explanation, Model, Port, explain, load
from transom._pixels import PreparedPixels, prepare_pixels
from transom._port import Ported, port
from transom._session import InferenceSession, SessionOptions
from transom._training import Epoch, train

# Without `tf` and `torch`, so that a star import does not hide the frameworks themselves.
__all__ = [
    "Card",
    "Epoch",
    "Explanation",
    "InferenceSession",
    "Model",
    "Port",
    "Ported",
    "PreparedPixels",
    "SessionOptions",
    "cuda_device_count",
    "explain",
    "get_num_threads",
    "instruction_set",
    "load",
    "port",
    "prepare_pixels",
    "set_num_threads",
    "train",
]

__version__: str


def set_num_threads(n: int) -> None:
    """Sets the most threads that one call uses. Results have the same bits for every count."""
    _extension.set_num_threads(n)


def get_num_threads() -> int:
    """The most threads that one call uses.

    The default is `OMP_NUM_THREADS`, else the physical cores that the process may use. It is no
    more than PyTorch's count at the first call, and so 1 in a DataLoader worker.
    """
    return _extension.get_num_threads()


def instruction_set() -> str:
    """The instruction set that the kernels use, such as "AVX-512", "AVX2" or "NEON"."""
    return _extension.instruction_set()


def cuda_device_count() -> int:
    """How many GPUs can be used: 0 without a driver, or in a build without the CUDA back end."""
    return _extension.cuda_device_count()


if not _typing.TYPE_CHECKING:  # A type checker would take this as leave to use any name.

    def __getattr__(name: str) -> str:
        if name == "__version__":
            return _extension.version()
        raise AttributeError(f"module 'transom' has no attribute {name!r}")
