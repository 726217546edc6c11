"""ONNX Runtime's own sessions and errors. This imports ONNX Runtime, which is optional."""

from collections.abc import Mapping
from typing import Any

import onnxruntime

# The package's own name for the class may have been pointed at ours.
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession as Session
from onnxruntime.capi.onnxruntime_pybind11_state import EPFail, Fail
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument as _InvalidArgument

from transom import provider

__all__ = [
    "EPFail",
    "Fail",
    "InvalidArgument",
    "Session",
    "as_options",
    "available_providers",
    "can_plug_in",
    "open_session",
]


class InvalidArgument(_InvalidArgument, ValueError):  # type: ignore[misc]
    """Wrong feeds or names, for a handler that was written for either library."""


def available_providers() -> list[str]:
    return list(onnxruntime.get_available_providers())


def as_options(options: Any) -> Any:
    """ONNX Runtime's session options, from those or from `transom.SessionOptions`."""
    if isinstance(options, onnxruntime.SessionOptions):
        return options
    converted = onnxruntime.SessionOptions()
    for name, value in vars(options).items() if options is not None else ():
        setattr(converted, name, value)
    return converted


def can_plug_in() -> bool:
    version = tuple(map(int, onnxruntime.__version__.split(".")[:2]))
    return version >= (1, 23) and provider.is_available()


def _copy_of(options: Any) -> Any:
    """Of the attributes alone. Nothing can list the entries or the libraries that were added."""
    copy = onnxruntime.SessionOptions()
    for name, member in vars(onnxruntime.SessionOptions).items():
        if isinstance(member, property) and member.fset:
            setattr(copy, name, getattr(options, name))
    return copy


def open_session(
    model: str | bytes, options: Any, providers: Mapping[str, Mapping[str, str]], **keywords: Any
) -> Any:
    """A session with these providers, among which Transom's may be.

    The caller's options stay as they are, for they may serve other sessions.
    """
    options, name = as_options(options), provider.get_ep_name()
    if name in providers:
        provider.register()
        # The caller falls back itself, and prints nothing.
        keywords["enable_fallback"] = 0
        # The first releases with plug-ins take them from the options alone, and not by name.
        if name not in available_providers():
            options = _copy_of(options)
            devices = {device.ep_name: device for device in onnxruntime.get_ep_devices()}
            for wanted, own in providers.items():
                options.add_provider_for_devices([devices[wanted]], own)
            providers = {}
    return Session(model, options, list(providers.items()) or None, **keywords)
