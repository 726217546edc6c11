"""Transom as a plug-in execution provider, for programs that make ONNX Runtime's own sessions.

`transom.InferenceSession` needs none of this.
"""

import ctypes
import functools
import threading

from transom._loader import core

__all__ = ["get_ep_name", "get_library_path", "is_available", "register"]

_registering = threading.Lock()


def get_ep_name() -> str:
    return "TransomExecutionProvider"


@functools.cache
def is_available() -> bool:
    """Whether this build has the plug-in, which takes ONNX Runtime's headers."""
    return hasattr(ctypes.CDLL(core.__file__), "CreateEpFactories")


def get_library_path() -> str:
    """For `onnxruntime.register_execution_provider_library`. It is the package's own extension."""
    if not is_available():
        raise RuntimeError(
            "this Transom was built without ONNX Runtime's headers, and so has no execution "
            "provider: install the wheel that `make wheel` builds"
        )
    return core.__file__


def register() -> str:
    """Registers the plug-in with ONNX Runtime, unless it is already, and returns its name."""
    import onnxruntime

    with _registering:
        if all(device.ep_name != get_ep_name() for device in onnxruntime.get_ep_devices()):
            onnxruntime.register_execution_provider_library(get_ep_name(), get_library_path())
    return get_ep_name()
