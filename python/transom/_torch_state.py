"""What PyTorch is doing around a call. It has no public way to ask most of this.

Importing this module checks PyTorch's version, so that an old one fails here and says why.
"""

from typing import Any

import torch
from torch import Tensor

VERSION = tuple(map(int, torch.__version__.split(".")[:2]))

# Before 2.4 autocast takes no device type. scripts/test-oldest-torch tests that version.
if VERSION < (2, 4):
    raise ImportError(
        "Transom's accelerate and autograd need PyTorch 2.4 or later, "
        f"but this is {torch.__version__}"
    )


def dispatch_mode_modules() -> list[str]:
    """The modules that define the dispatch modes which are now watching operators."""
    modes = torch.utils._python_dispatch._get_current_dispatch_mode_stack()
    early = torch._ops._get_current_dispatch_mode_pre_dispatch()  # type: ignore[no-untyped-call]
    return [type(mode).__module__ for mode in (*modes, early) if mode is not None]


def transforms() -> list[str]:
    """The transforms of torch.func around this call, as "Grad", "Jvp", "Vmap" or the like."""
    return [level.key().name for level in torch._C._functorch.get_interpreter_stack() or ()]


def is_recording() -> bool:
    """Whether a tracer is on, which would take the result of a kernel for a constant."""
    is_tracing: bool = torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
    return is_tracing or "torch.fx.experimental.proxy_tensor" in dispatch_mode_modules()


def with_memory(value: Any) -> Any:
    """Autograd may pass a gradient of zeros that has no memory."""
    if isinstance(value, Tensor) and value._is_zerotensor():
        return torch.zeros(value.shape, dtype=value.dtype, device=value.device)
    return value
