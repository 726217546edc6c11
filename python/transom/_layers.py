"""The forward passes of PyTorch's layers on Transom's operators.

Each takes the layer, `exact` and the arguments of the layer's own `forward`. It returns None for a
call that PyTorch should run instead.
"""

from collections.abc import Callable
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn

import transom.torch as functional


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
    return tensor.flatten().view(tensor.shape)


def _is_channels_last(tensor: Tensor) -> bool:
    """PyTorch's rule, which admits gaps between elements and reads a tie as contiguous."""
    steps = tensor.stride()
    if len(steps) != 4 or steps[1] > steps[3]:
        return False
    image_step, channel_step, row_step, column_step = steps
    images, channels, rows, columns = tensor.shape
    return (
        images > 0
        and 0 < channel_step * channels <= column_step
        and 0 < column_step * columns <= row_step
        and channel_step < row_step * rows <= image_step
    )


def _arranged(input: Tensor, *weights: Tensor) -> Tensor:
    """The input in the memory format that PyTorch's result would have, which Transom's follows.

    A model's later `view` may rely on it. PyTorch takes channels_last from the weights too, but not
    from a single picture that was permuted from (H, W, C).
    """
    if input.dim() not in (3, 4):
        return input
    channel_step, *pixel_steps = input.stride()[-3:]
    if input.dim() == 4 and any(map(_is_channels_last, (input, *weights))):
        return input if channel_step == 1 else _packed(input.movedim(1, 3)).movedim(3, 1)
    return input if channel_step > max(pixel_steps) else _packed(input)


def _pair(size: Any) -> Any:
    return (size, size) if isinstance(size, int) else size


def pads_as_it_says(layer: nn.Conv2d) -> bool:
    """Outside 'zeros' mode PyTorch pads as the constructor was told, whatever is assigned later."""
    if layer.padding_mode == "zeros":
        return True
    if isinstance(layer.padding, str):
        same = layer.padding == "same"
        sizes = zip(layer.kernel_size, _pair(layer.dilation), strict=True)
        totals = [same * (kernel - 1) * dilation for kernel, dilation in sizes]
    else:
        totals = [2 * padding for padding in _pair(layer.padding)]
    sides = [side for total in reversed(totals) for side in (total // 2, total - total // 2)]
    return sides == list(layer._reversed_padding_repeated_twice)


def _parameters(layer: nn.Conv2d | nn.ConvTranspose2d) -> tuple[Tensor, Tensor | None] | None:
    """Reads each once, as a parametrization computes it anew every time."""
    weight, bias = layer.weight, layer.bias
    suits = is_plain_float(weight) and (bias is None or is_plain_float(bias))
    return (weight, bias) if suits else None


def _conv2d(layer: nn.Conv2d, exact: bool, input: Tensor) -> Any:
    if not pads_as_it_says(layer) or not (parameters := _parameters(layer)):
        return None
    weight, bias = parameters
    if isinstance(layer.padding, str) and weight.shape[2:] != layer.kernel_size:
        return None  # The padding was worked out for another kernel.
    options = layer.stride, layer.padding, layer.dilation, layer.groups
    images = _arranged(input, weight)
    return functional.conv2d(
        images, weight, bias, *options, padding_mode=layer.padding_mode, exact=exact
    )


def _conv_transpose2d(
    layer: nn.ConvTranspose2d, exact: bool, input: Tensor, output_size: list[int] | None = None
) -> Any:
    if not (parameters := _parameters(layer)):
        return None
    weight, bias = parameters
    options: Any = layer.stride, layer.padding, layer.output_padding, layer.groups, layer.dilation
    return functional.conv_transpose2d(
        _arranged(input, weight), weight, bias, *options, output_size=output_size, exact=exact
    )


def _max_pool2d(layer: nn.MaxPool2d, exact: bool, input: Tensor) -> Any:
    window = layer.kernel_size, layer.stride, layer.padding, layer.dilation
    return functional.max_pool2d(_arranged(input), *window, layer.ceil_mode, layer.return_indices)


def _avg_pool2d(layer: nn.AvgPool2d, exact: bool, input: Tensor) -> Any:
    window = layer.kernel_size, layer.stride, layer.padding, layer.ceil_mode
    return functional.avg_pool2d(
        _arranged(input), *window, layer.count_include_pad, layer.divisor_override
    )


def _adaptive_max_pool2d(layer: nn.AdaptiveMaxPool2d, exact: bool, input: Tensor) -> Any:
    size: Any = layer.output_size
    return functional.adaptive_max_pool2d(_arranged(input), size, layer.return_indices)


def _adaptive_avg_pool2d(layer: nn.AdaptiveAvgPool2d, exact: bool, input: Tensor) -> Any:
    size: Any = layer.output_size
    return functional.adaptive_avg_pool2d(_arranged(input), size)


def _max_unpool2d(
    layer: nn.MaxUnpool2d,
    exact: bool,
    input: Tensor,
    indices: Tensor,
    output_size: list[int] | None = None,
) -> Any:
    window = layer.kernel_size, layer.stride, layer.padding
    return functional.max_unpool2d(_arranged(input), indices, *window, output_size)


FORWARDS: dict[type[nn.Module], Callable[..., Any]] = {
    nn.Conv2d: _conv2d,
    nn.ConvTranspose2d: _conv_transpose2d,
    nn.MaxPool2d: _max_pool2d,
    nn.AvgPool2d: _avg_pool2d,
    nn.AdaptiveMaxPool2d: _adaptive_max_pool2d,
    nn.AdaptiveAvgPool2d: _adaptive_avg_pool2d,
    nn.MaxUnpool2d: _max_unpool2d,
}


def __getattr__(name: str) -> Any:
    """Models that version 0.1 pickled name its layer classes here. They open as plain layers."""
    if name == "_empty_layer":
        return lambda original, base: object.__new__(original)
    for base in FORWARDS:
        if base.__name__ == name:
            return base
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
