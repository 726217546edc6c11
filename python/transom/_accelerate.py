"""Gives PyTorch's layers a `forward` of their own, and takes it away again.

A layer keeps its class, because fusion, quantisation and many other tools look layers up by their
exact type.
"""

import functools
import re
import warnings  # noqa: F401  (for TorchScript, as F below)
import weakref
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any, SupportsIndex

import torch

# TorchScript looks up the names in PyTorch's forward methods among this module's.
import torch.nn.functional as F  # noqa: F401
from torch import Tensor, nn
from torch.overrides import has_torch_function_unary

from transom._arrays import shown
from transom._layers import FORWARDS, INSTANCE_NORMS, is_plain_float, pads_as_it_says
from transom._loader import core
from transom._torch_state import VERSION, dispatch_mode_modules, transforms

# A layer is accelerated for as long as it has this attribute, which holds `exact`.
_EXACT = "_transom_exact"
# In PyTorch 2.4 and 2.6, torch.compile cannot follow a weak reference to a layer. This is the first
# version that is known to.
_COMPILES_WEAK_REFERENCES = (2, 13)
_CONVOLUTIONS = nn.Conv1d, nn.Conv2d, nn.Conv3d
# Beside `forward`, PyTorch's layers compute their result through these methods.
_INNER_METHODS: dict[type[nn.Module], str] = {
    **dict.fromkeys(_CONVOLUTIONS, "_conv_forward"),
    **dict.fromkeys(
        (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d), "_output_padding"
    ),
    **dict.fromkeys(INSTANCE_NORMS, "_apply_instance_norm"),
}
# PyTorch's convolutions and poolings of any rank, by their class names.
_WINDOW_LAYER = re.compile(r"\w*(Conv|ConvTranspose|Pool|Unpool)\w*[123]d")


def _is_pytorchs(module_name: str) -> bool:
    return module_name.startswith("torch.")


def _a_tool_is_watching(input: Tensor) -> bool:
    """Whether one of PyTorch's own tools is at work, which must see PyTorch's own operators."""
    # These two quick questions spare the slow ones in nearly every call.
    return (core.torch_has_mode() or has_torch_function_unary(input)) and bool(
        torch.is_autocast_enabled("cpu")
        or torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
        or transforms()
        or any(map(_is_pytorchs, dispatch_mode_modules()))
    )


def _own_method(layer: nn.Module, base: type[nn.Module]) -> str | None:
    """The method through which the layer's class, or the layer, computes otherwise than `base`."""
    if type(layer).forward is not base.forward:
        return "forward"
    inner = _INNER_METHODS.get(base)
    if inner and (inner in vars(layer) or getattr(type(layer), inner) is not getattr(base, inner)):
        return inner
    return None


class _WeakLayer:
    """What a layer's own methods are bound to, in place of the layer.

    Binding them to the layer makes a cycle, which keeps a dropped model's weights in memory until
    Python next collects garbage.
    """

    def __init__(self, layer: nn.Module) -> None:
        self.reference = weakref.ref(layer)

    def __reduce__(self) -> tuple[Any, ...]:
        return _WeakLayer, (_layer_of(self),)

    @property
    def forward(self) -> Any:
        """Pickle finds a bound method again by its name."""
        return _methods(_layer_of(self))["forward"]


def _layer_of(owner: nn.Module | _WeakLayer) -> Any:
    layer = owner.reference() if isinstance(owner, _WeakLayer) else owner
    if layer is None:
        raise ReferenceError("the accelerated layer that this forward belongs to is gone")
    return layer


def _run(layer: nn.Module, base: type[nn.Module], arguments: Any, keywords: Any) -> Any:
    """Transom's result, or None if PyTorch should run the call."""
    exact = vars(layer).get(_EXACT)
    input = arguments[0] if arguments else keywords.get("input")
    if (
        exact is None
        or not is_plain_float(input)
        or _own_method(layer, base)
        or _a_tool_is_watching(input)
    ):
        return None
    try:
        return FORWARDS[base](layer, exact, *arguments, **keywords)
    except (TypeError, ValueError):
        # PyTorch then gives its own answer, or the error that its callers expect.
        return None


def _forward_like(base: type[nn.Module]) -> Callable[..., Any]:
    """It shows the signature and the source of PyTorch's own, which TorchScript then compiles."""

    @functools.wraps(base.forward)
    def forward(self: nn.Module | _WeakLayer, *arguments: Any, **keywords: Any) -> Any:
        layer = _layer_of(self)
        result = None if torch.compiler.is_compiling() else _run(layer, base, arguments, keywords)
        return type(layer).forward(layer, *arguments, **keywords) if result is None else result

    return forward


_FORWARD_OF = {base: _forward_like(base) for base in FORWARDS}


# A shallow copy would share its layer's methods, and so compute with the original's weights. The
# next two functions replace a layer's ways of making one.


def _reduce(owner: nn.Module | _WeakLayer, protocol: SupportsIndex) -> Any:
    layer = _layer_of(owner)
    kind: Any = type(layer)
    build, arguments, *rest = kind.__reduce_ex__(layer, protocol)
    if rest and isinstance(rest[0], dict):
        rest[0] = {name: value for name, value in rest[0].items() if not _is_ours(value)}
    return _rebuild, (build, arguments), *rest


def _replicate(owner: nn.Module | _WeakLayer) -> Any:
    layer = _layer_of(owner)
    return _attach(type(layer)._replicate_for_data_parallel(layer))


def _rebuild(build: Callable[..., nn.Module], arguments: Any) -> nn.Module:
    """Saved models name this function."""
    return _attach(build(*arguments))


def _methods(layer: nn.Module) -> dict[str, Any]:
    """What an accelerated layer has in its own `__dict__`."""
    base = _base_of(layer)
    if base is None:  # Its class was replaced by an unrelated one.
        return {}
    owner = _WeakLayer(layer) if VERSION >= _COMPILES_WEAK_REFERENCES else layer
    return {
        "forward": MethodType(_FORWARD_OF[base], owner),
        "__reduce_ex__": MethodType(_reduce, owner),
        "_replicate_for_data_parallel": MethodType(_replicate, owner),
    }


def _is_ours(value: object) -> bool:
    functions = _reduce, _replicate, *_FORWARD_OF.values()
    return isinstance(value, MethodType) and value.__func__ in functions


def _attach(layer: nn.Module) -> nn.Module:
    """Keeps a forward that another tool has wrapped around Transom's."""
    for name, method in _methods(layer).items():
        if name not in vars(layer) or _is_ours(vars(layer)[name]):
            vars(layer)[name] = method
    return layer


def _layers(op: str, module: object) -> Iterator[tuple[str, nn.Module]]:
    if not isinstance(module, nn.Module):
        kind = type(module).__name__
        raise TypeError(f"{op}: module must be a torch.nn.Module, but is of type {kind}")
    layers: Iterator[tuple[str, nn.Module]] = module.named_modules()
    return layers


def _base_of(layer: nn.Module) -> type[nn.Module] | None:
    return next((base for base in FORWARDS if isinstance(layer, base)), None)


def _has_foreign_forward(layer: nn.Module) -> bool:
    return "forward" in vars(layer) and not _is_ours(layer.forward)


def accelerate(module: object, exact: object) -> None:
    if exact not in (False, True):
        raise TypeError(f"accelerate: exact must be True or False, but is {shown(exact)}")
    for _, layer in _layers("accelerate", module):
        base = _base_of(layer)
        if base is None or _own_method(layer, base):
            continue
        if _EXACT in vars(layer) or not _has_foreign_forward(layer):
            _attach(layer)
            vars(layer)[_EXACT] = bool(exact)


def restore(module: object) -> None:
    for _, layer in _layers("restore", module):
        vars(layer).pop(_EXACT, None)
        for name in _methods(layer):
            if _is_ours(vars(layer).get(name)):
                del vars(layer)[name]


def _reason_to_skip(layer: nn.Module) -> str | None:
    """None for a layer that uses Transom, and for one that is no convolution or pooling."""
    if isinstance(layer, torch.jit.ScriptModule):
        is_window = bool(_WINDOW_LAYER.fullmatch(getattr(layer, "original_name", "")))
        return "it is TorchScript" if is_window else None
    base = _base_of(layer)
    if base in INSTANCE_NORMS:
        return None
    if base is None:
        names = [kind.__name__ for kind in type(layer).__mro__ if _is_pytorchs(kind.__module__)]
        is_window = not isinstance(layer, nn.Sequential) and any(
            map(_WINDOW_LAYER.fullmatch, names)
        )
        return "accelerate does not cover its class" if is_window else None
    if method := _own_method(layer, base):
        return f"it has its own {method}"
    if _EXACT not in vars(layer):
        return "it has its own forward" if _has_foreign_forward(layer) else "it is not accelerated"
    if isinstance(layer, _CONVOLUTIONS) and not pads_as_it_says(layer):
        return "its padding was changed after it was made"
    if not all(nn.parameter.is_lazy(p) or is_plain_float(p) for p in layer.parameters()):
        return "its parameters are not plain float32 tensors on the CPU"
    return None


def skipped_layers(module: object) -> dict[str, str]:
    reasons = {name: _reason_to_skip(layer) for name, layer in _layers("skipped_layers", module)}
    return {name: reason for name, reason in reasons.items() if reason}
