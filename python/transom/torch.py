"""PyTorch's window operators, with the signatures and results of `torch.nn.functional`.

Inputs are signals (N, C, L), images (N, C, H, W) or volumes (N, C, D, H, W), each also without N. A
size is one number, or one for each spatial axis. The result is a PyTorch tensor for a PyTorch
tensor and otherwise a NumPy array, in the input's memory format. Keyword-only arguments are
Transom's additions. On PyTorch's tensors, all support autograd.
"""

import sys
from collections.abc import Sequence
from typing import SupportsIndex, TypeVar

from transom._loader import autograd, core
from transom._types import Array, Ints

__all__ = [
    "accelerate",
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "dropout",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
    "restore",
    "skipped_layers",
]

_Module = TypeVar("_Module")


def accelerate(module: _Module, *, exact: bool = False) -> _Module:
    """Makes the convolutions and poolings of an `nn.Module` use Transom, and returns it.

    The layers stay the same objects of the same classes, with their parameters, hooks and state
    dict. Instance norms get quicker too, where no gradient is recorded. `exact` is as in `conv2d`.
    `skipped_layers` names the layers that stay with PyTorch.
    """
    from transom import _accelerate

    _accelerate.accelerate(module, exact)
    return module


def restore(module: _Module) -> _Module:
    """Undoes `accelerate` on an `nn.Module` and all that it contains, and returns it."""
    from transom import _accelerate

    _accelerate.restore(module)
    return module


def skipped_layers(module: object) -> dict[str, str]:
    """The convolutions and poolings of an `nn.Module` that do not use Transom, each with a reason.

    The keys are the names that `named_modules` gives.
    """
    from transom import _accelerate

    return _accelerate.skipped_layers(module)


def conv1d(
    input: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
    *,
    padding_mode: str = "zeros",
    exact: bool = False,
    allow_tf32: bool = False,
) -> Array:
    """`conv2d` for signals. `weight` is (out_channels, in_channels / groups, kL)."""
    library = autograd if core.torch_follows(input, weight, bias) else core
    return library.torch_conv(
        1, input, weight, bias, stride, padding, dilation, groups, padding_mode, exact, allow_tf32
    )


def conv2d(
    input: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
    *,
    padding_mode: str = "zeros",
    exact: bool = False,
    allow_tf32: bool = False,
) -> Array:
    """Convolves `input` with `weight`, which is (out_channels, in_channels / groups, kH, kW).

    `padding` may be "valid", or "same" at stride 1. `padding_mode` is that of `nn.Conv2d`: "zeros",
    "reflect", "replicate" or "circular". `exact` allows direct sums only, and so no Winograd.
    `allow_tf32` lets a GPU round float32 operands to TF32, which is faster.
    """
    library = autograd if core.torch_follows(input, weight, bias) else core
    return library.torch_conv(
        2, input, weight, bias, stride, padding, dilation, groups, padding_mode, exact, allow_tf32
    )


def conv3d(
    input: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
    *,
    padding_mode: str = "zeros",
    exact: bool = False,
    allow_tf32: bool = False,
) -> Array:
    """`conv2d` for volumes. `weight` is (out_channels, in_channels / groups, kD, kH, kW)."""
    library = autograd if core.torch_follows(input, weight, bias) else core
    return library.torch_conv(
        3, input, weight, bias, stride, padding, dilation, groups, padding_mode, exact, allow_tf32
    )


def conv_transpose1d(
    input: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
    *,
    output_size: Sequence[SupportsIndex] | None = None,
    exact: bool = False,
    allow_tf32: bool = False,
) -> Array:
    """`conv_transpose2d` for signals. `weight` is (in_channels, out_channels / groups, kL)."""
    library = autograd if core.torch_follows(input, weight, bias) else core
    return library.torch_conv_transpose(
        1,
        input,
        weight,
        bias,
        stride,
        padding,
        output_padding,
        groups,
        dilation,
        output_size,
        exact,
        allow_tf32,
    )


def conv_transpose2d(
    input: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
    *,
    output_size: Sequence[SupportsIndex] | None = None,
    exact: bool = False,
    allow_tf32: bool = False,
) -> Array:
    """Runs a convolution backwards. `weight` is (in_channels, out_channels / groups, kH, kW).

    `output_padding` extends the bottom and the right. `output_size` chooses it instead, as in a
    call of `nn.ConvTranspose2d`. `exact` and `allow_tf32` are as in `conv2d`.
    """
    library = autograd if core.torch_follows(input, weight, bias) else core
    return library.torch_conv_transpose(
        2,
        input,
        weight,
        bias,
        stride,
        padding,
        output_padding,
        groups,
        dilation,
        output_size,
        exact,
        allow_tf32,
    )


def conv_transpose3d(
    input: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
    *,
    output_size: Sequence[SupportsIndex] | None = None,
    exact: bool = False,
    allow_tf32: bool = False,
) -> Array:
    """`conv_transpose2d` for volumes.

    `weight` is (in_channels, out_channels / groups, kD, kH, kW).
    """
    library = autograd if core.torch_follows(input, weight, bias) else core
    return library.torch_conv_transpose(
        3,
        input,
        weight,
        bias,
        stride,
        padding,
        output_padding,
        groups,
        dilation,
        output_size,
        exact,
        allow_tf32,
    )


def max_pool1d(
    input: Array,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Array:
    """`max_pool2d` for signals. An index is a position in the signal."""
    library = autograd if core.torch_follows(input, None, None) else core
    return library.torch_max_pool(
        1, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices
    )


def max_pool2d(
    input: Array,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Array:
    """Takes each window's maximum; NaN wins, and padding never does.

    `stride` defaults to `kernel_size`. `ceil_mode` keeps a last window that overhangs the edge.
    With `return_indices`, the result is a pair whose second array holds row * width + column.
    """
    library = autograd if core.torch_follows(input, None, None) else core
    return library.torch_max_pool(
        2, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices
    )


def max_pool3d(
    input: Array,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Array:
    """`max_pool2d` for volumes. An index is (plane * height + row) * width + column."""
    library = autograd if core.torch_follows(input, None, None) else core
    return library.torch_max_pool(
        3, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices
    )


def avg_pool1d(
    input: Array,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Array:
    """`avg_pool2d` for signals."""
    library = autograd if core.torch_follows(input, None, None) else core
    return library.torch_avg_pool(
        1, input, kernel_size, stride, padding, ceil_mode, count_include_pad, None
    )


def avg_pool2d(
    input: Array,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    """Takes each window's average.

    The divisor counts the padding if `count_include_pad`, but never the overhang of `ceil_mode`.
    `divisor_override` replaces it.
    """
    library = autograd if core.torch_follows(input, None, None) else core
    return library.torch_avg_pool(
        2, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )


def avg_pool3d(
    input: Array,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    """`avg_pool2d` for volumes. As in PyTorch, the kernel must fit without the padding."""
    library = autograd if core.torch_follows(input, None, None) else core
    return library.torch_avg_pool(
        3, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )


def adaptive_max_pool1d(
    input: Array,
    output_size: Ints,
    return_indices: bool = False,
) -> Array:
    """`adaptive_max_pool2d` for signals."""
    library = autograd if core.torch_follows(input, None, None) else core
    return library.torch_adaptive_max_pool(1, input, output_size, return_indices)


def adaptive_max_pool2d(
    input: Array,
    output_size: SupportsIndex | Sequence[SupportsIndex | None],
    return_indices: bool = False,
) -> Array:
    """Max pooling with windows chosen to give `output_size`, in which None keeps an axis's size.

    With `return_indices`, the result is a pair as from `max_pool2d`.
    """
    library = autograd if core.torch_follows(input, None, None) else core
    return library.torch_adaptive_max_pool(2, input, output_size, return_indices)


def adaptive_max_pool3d(
    input: Array,
    output_size: SupportsIndex | Sequence[SupportsIndex | None],
    return_indices: bool = False,
) -> Array:
    """`adaptive_max_pool2d` for volumes."""
    library = autograd if core.torch_follows(input, None, None) else core
    return library.torch_adaptive_max_pool(3, input, output_size, return_indices)


def adaptive_avg_pool1d(input: Array, output_size: Ints) -> Array:
    """`adaptive_avg_pool2d` for signals."""
    library = autograd if core.torch_follows(input, None, None) else core
    return library.torch_adaptive_avg_pool(1, input, output_size)


def adaptive_avg_pool2d(
    input: Array, output_size: SupportsIndex | Sequence[SupportsIndex | None]
) -> Array:
    """Averages over windows chosen to give `output_size`, in which None keeps an axis's size."""
    library = autograd if core.torch_follows(input, None, None) else core
    return library.torch_adaptive_avg_pool(2, input, output_size)


def adaptive_avg_pool3d(
    input: Array, output_size: SupportsIndex | Sequence[SupportsIndex | None]
) -> Array:
    """`adaptive_avg_pool2d` for volumes."""
    library = autograd if core.torch_follows(input, None, None) else core
    return library.torch_adaptive_avg_pool(3, input, output_size)


def max_unpool1d(
    input: Array,
    indices: Array,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    output_size: Sequence[SupportsIndex] | None = None,
) -> Array:
    """`max_unpool2d` for signals."""
    library = autograd if core.torch_follows(input, None, None) else core
    return library.torch_max_unpool(1, input, indices, kernel_size, stride, padding, output_size)


def max_unpool2d(
    input: Array,
    indices: Array,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    output_size: Sequence[SupportsIndex] | None = None,
) -> Array:
    """Puts maxima back at the `indices` that `max_pool2d` gave, with zeros between them.

    Give the pooled input's shape as `output_size` if its windows left a remainder.
    """
    library = autograd if core.torch_follows(input, None, None) else core
    return library.torch_max_unpool(2, input, indices, kernel_size, stride, padding, output_size)


def max_unpool3d(
    input: Array,
    indices: Array,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    output_size: Sequence[SupportsIndex] | None = None,
) -> Array:
    """`max_unpool2d` for volumes."""
    library = autograd if core.torch_follows(input, None, None) else core
    return library.torch_max_unpool(3, input, indices, kernel_size, stride, padding, output_size)


def dropout(
    input: Array,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
    *,
    seed: int | None = None,
) -> Array:
    """Zeroes each element with probability `p`, and multiplies the rest by 1 / (1 - p).

    The same `seed` drops the same elements. Without one, a PyTorch tensor draws it from PyTorch's
    generator, so that `torch.manual_seed` repeats a run.
    """
    import numpy as np

    from transom._arrays import is_torch

    rate = core.torch_dropout_rate(p, training)
    is_array = is_torch(input) or isinstance(input, np.ndarray)
    if rate == 0 and is_array:
        return input
    if inplace and not is_array:
        raise TypeError("dropout: inplace needs a NumPy array or a PyTorch tensor")
    if seed is None and is_torch(input):
        seed = int(sys.modules["torch"].randint(2**62, (), device="cpu"))
    library = autograd if core.torch_follows(input, None, None) else core
    result = library.torch_dropout(input, rate, seed)
    if not inplace:
        return result
    input[...] = result  # Through the array's own library, so that PyTorch knows of the change.
    return input
