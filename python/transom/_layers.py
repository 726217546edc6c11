"""The forward passes of PyTorch's layers on Transom's operators.

Each of `FORWARDS` takes the layer, `exact` and the arguments of the layer's own `forward`. It
returns None for a call that PyTorch should run instead.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn

import transom.torch as functional
from transom._functions import LinearMap
from transom._loader import core

_Function = Callable[..., Any]
# PyTorch's own copy is several times slower once a tensor that changes its layout outgrows a cache.
_LEAST_TRANSPOSED = 1 << 18


def is_plain_float(value: object) -> TypeGuard[Tensor]:
    """Whether Transom has tuned kernels for it. A subclass may mean more than its memory says."""
    tensor: Any = value
    return (
        type(value) in (Tensor, nn.Parameter)
        and tensor.dtype == torch.float32
        and tensor.is_cpu
        and tensor.layout == torch.strided
        and not tensor.is_nested
    )


def _packed(tensor: Tensor) -> Tensor:
    """Unlike `contiguous`, this also sets the strides of axes of size 1."""
    if tensor.numel() >= _LEAST_TRANSPOSED and not tensor.is_contiguous():
        tensor = LinearMap.call(
            lambda values, _: core.torch_contiguous(values),
            lambda gradient, _: gradient,
            tensor,
            None,
        )
    return tensor.flatten().view(tensor.shape)


def _is_channels_last(tensor: Tensor) -> bool:
    """PyTorch's rule, which admits gaps between elements and reads a tie as contiguous."""
    image_step, channel_step, *pixel_steps = tensor.stride()
    if not 0 < channel_step <= pixel_steps[-1]:
        return False
    images, channels, *sizes = tensor.shape
    span = channel_step * channels
    for size, step in zip(reversed(sizes), reversed(pixel_steps), strict=True):
        if not 0 < span <= step:
            return False
        span = step * size
    return images > 0 and channel_step < span <= image_step


def _laid_out(input: Tensor, axes: int, channels_last: bool) -> Tensor:
    """The input in the memory format that PyTorch's result would have, which Transom's follows.

    A model's later `view` may rely on it.
    """
    if input.dim() - axes not in (1, 2):
        return input
    channels = -axes - 1
    channel_step, *pixel_steps = input.stride()[channels:]
    if not channels_last:
        return input if channel_step > max(pixel_steps) else _packed(input)
    if channel_step == 1:
        return input
    return _packed(input.movedim(channels, -1)).movedim(-1, channels)


def _arranged(input: Tensor, axes: int, *weights: Tensor) -> Tensor:
    """PyTorch's usual way, which takes channels_last from the weights too.

    It does not take it from a single picture that was permuted from (H, W, C). To it, signals are
    images of one row.
    """
    tensors = (input.unsqueeze(-2),) if axes == 1 and input.dim() == 3 else (input, *weights)
    is_batch = all(tensor.dim() == axes + 2 for tensor in (input, *weights))
    return _laid_out(input, axes, is_batch and any(map(_is_channels_last, tensors)))


def _arranged_for_convolution(input: Tensor, axes: int, weight: Tensor) -> Tensor:
    return _laid_out(input, axes, False) if axes == 1 else _arranged(input, axes, weight)


def _arranged_for_pooling(input: Tensor, axes: int) -> Tensor:
    """Of PyTorch's poolings of volumes, only `max_pool3d` knows channels_last."""
    return _laid_out(input, axes, False) if axes == 3 else _arranged(input, axes)


def _arranged_for_maxima(input: Tensor, axes: int, with_indices: bool) -> Tensor:
    if axes == 1 and not (with_indices or (input.requires_grad and torch.is_grad_enabled())):
        return _laid_out(input, axes, False)
    if axes == 3 and input.dim() == 4 and not input.is_contiguous():
        return _laid_out(input, axes, input.movedim(0, -1).is_contiguous())
    return _arranged(input, axes)


def pads_as_it_says(layer: Any) -> bool:
    """Outside 'zeros' mode PyTorch pads as the constructor was told, whatever is assigned later."""
    if layer.padding_mode == "zeros":
        return True

    def per_axis(size: Any) -> Any:
        return (size,) * len(layer.kernel_size) if isinstance(size, int) else size

    if isinstance(layer.padding, str):
        same = layer.padding == "same"
        sizes = zip(layer.kernel_size, per_axis(layer.dilation), strict=True)
        totals = [same * (kernel - 1) * dilation for kernel, dilation in sizes]
    else:
        totals = [2 * padding for padding in per_axis(layer.padding)]
    sides = [side for total in reversed(totals) for side in (total // 2, total - total // 2)]
    return sides == list(layer._reversed_padding_repeated_twice)


def _parameters(layer: Any) -> tuple[Tensor, Tensor | None] | None:
    """Reads each once, as a parametrization computes it anew every time."""
    weight, bias = layer.weight, layer.bias
    suits = is_plain_float(weight) and (bias is None or is_plain_float(bias))
    return (weight, bias) if suits else None


def _conv(function: _Function, axes: int, layer: Any, exact: bool, input: Tensor) -> Any:
    if not pads_as_it_says(layer) or not (parameters := _parameters(layer)):
        return None
    weight, bias = parameters
    if isinstance(layer.padding, str) and weight.shape[2:] != layer.kernel_size:
        return None  # The padding was worked out for another kernel.
    options = layer.stride, layer.padding, layer.dilation, layer.groups
    input = _arranged_for_convolution(input, axes, weight)
    return function(input, weight, bias, *options, padding_mode=layer.padding_mode, exact=exact)


def _conv_transpose(
    function: _Function,
    axes: int,
    layer: Any,
    exact: bool,
    input: Tensor,
    output_size: list[int] | None = None,
) -> Any:
    if not (parameters := _parameters(layer)):
        return None
    weight, bias = parameters
    options = layer.stride, layer.padding, layer.output_padding, layer.groups, layer.dilation
    input = _arranged_for_convolution(input, axes, weight)
    return function(input, weight, bias, *options, output_size=output_size, exact=exact)


def _max_pool(function: _Function, axes: int, layer: Any, exact: bool, input: Tensor) -> Any:
    window = layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.ceil_mode
    input = _arranged_for_maxima(input, axes, layer.return_indices)
    return function(input, *window, layer.return_indices)


def _avg_pool(function: _Function, axes: int, layer: Any, exact: bool, input: Tensor) -> Any:
    window = layer.kernel_size, layer.stride, layer.padding, layer.ceil_mode
    divisor = [layer.divisor_override] if axes > 1 else []
    return function(_arranged_for_pooling(input, axes), *window, layer.count_include_pad, *divisor)


def _adaptive_max_pool(
    function: _Function, axes: int, layer: Any, exact: bool, input: Tensor
) -> Any:
    return function(_arranged_for_pooling(input, axes), layer.output_size, layer.return_indices)


def _adaptive_avg_pool(
    function: _Function, axes: int, layer: Any, exact: bool, input: Tensor
) -> Any:
    return function(_arranged_for_pooling(input, axes), layer.output_size)


def _max_unpool(
    function: _Function,
    axes: int,
    layer: Any,
    exact: bool,
    input: Tensor,
    indices: Tensor,
    output_size: list[int] | None = None,
) -> Any:
    window = layer.kernel_size, layer.stride, layer.padding
    input = _arranged(input, axes) if axes == 2 else _laid_out(input, axes, False)
    return function(input, indices, *window, output_size)


def _instance_norm(axes: int, layer: Any, exact: bool, input: Tensor) -> Any:
    """As PyTorch's group norm with a group for each channel, which takes under half the time.

    Its gradients lose digits where a mean is far from 0, so it serves only where none is recorded.
    """
    is_batch = input.dim() == axes + 2 and input.shape[1] == layer.num_features
    has_statistics = layer.track_running_stats or layer.running_mean is not None
    if exact or has_statistics or not is_batch or input.shape[2:].numel() < 2 or not len(input):
        return None
    parameters = layer.weight, layer.bias
    if core.torch_follows(input, *parameters) or not all(
        parameter is None or is_plain_float(parameter) for parameter in parameters
    ):
        return None
    return nn.functional.group_norm(_packed(input), layer.num_features, *parameters, layer.eps)


# By the names of a layer and of its function, without their "1d", "2d" or "3d".
_FAMILIES: dict[tuple[str, str], _Function] = {
    ("Conv", "conv"): _conv,
    ("ConvTranspose", "conv_transpose"): _conv_transpose,
    ("MaxPool", "max_pool"): _max_pool,
    ("AvgPool", "avg_pool"): _avg_pool,
    ("AdaptiveMaxPool", "adaptive_max_pool"): _adaptive_max_pool,
    ("AdaptiveAvgPool", "adaptive_avg_pool"): _adaptive_avg_pool,
    ("MaxUnpool", "max_unpool"): _max_unpool,
}
FORWARDS: dict[type[nn.Module], _Function] = {
    getattr(nn, f"{layer}{axes}d"): partial(
        forward, getattr(functional, f"{function}{axes}d"), axes
    )
    for (layer, function), forward in _FAMILIES.items()
    for axes in (1, 2, 3)
}
INSTANCE_NORMS = nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d
FORWARDS |= {kind: partial(_instance_norm, axes) for axes, kind in enumerate(INSTANCE_NORMS, 1)}


def __getattr__(name: str) -> Any:
    """Models that version 0.1 pickled name its layer classes here. They open as plain layers."""
    if name == "_empty_layer":
        return lambda original, base: object.__new__(original)
    for base in FORWARDS:
        if base.__name__ == name:
            return base
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
