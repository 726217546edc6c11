"""Modules that are loaded when they are first used.

The extension shares PyTorch's worker threads if it finds PyTorch loaded. Waiting lets it do so
whichever of the two is imported first. The autograd functions import PyTorch, which is optional.
"""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["autograd", "core"]


class _LazyModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        value = getattr(importlib.import_module(self._name), name)
        setattr(self, name, value)
        return value


if TYPE_CHECKING:
    from transom import _autograd as autograd
    from transom import _core as core
else:
    autograd = _LazyModule("transom._autograd")
    core = _LazyModule("transom._core")
