"""PyTorch's layers on Transom's operators. `accelerate` gives these classes to existing layers."""

import functools
from typing import Any, SupportsIndex

import torch
from torch import Tensor, nn
from torch._prims_common import suggest_memory_format
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.modules.utils import _pair
from torch.nn.utils import parametrize

import transom.torch as functional
from transom._functions import is_recording


def _suits(input: Any) -> bool:
    """Whether Transom has tuned kernels for the call, and nothing is recording a graph of it."""
    return (
        not torch.compiler.is_compiling()
        and type(input) in (Tensor, nn.Parameter)
        and input.dtype == torch.float32
        and input.is_cpu
        and input.layout == torch.strided
        and not torch.is_autocast_enabled("cpu")
        and not is_recording()
    )


def _packed(tensor: Tensor) -> Tensor:
    """Unlike `contiguous`, this also sets the strides of axes of size 1."""
    return tensor.flatten().view(tensor.shape)


def _arranged(input: Tensor, *weights: Tensor) -> Tensor:
    """The input in the memory format that PyTorch's result would have, which Transom's follows.

    A model's later `view` may rely on it. PyTorch takes channels_last from the weights too, but not
    from a single picture that was permuted from (H, W, C).
    """
    if input.dim() not in (3, 4):
        return input
    channel_step, *pixel_steps = input.stride()[-3:]
    formats = map(suggest_memory_format, (input, *weights))
    if input.dim() == 4 and torch.channels_last in formats:
        return input if channel_step == 1 else _packed(input.movedim(1, 3)).movedim(3, 1)
    return input if channel_step > max(pixel_steps) else _packed(input)


def _pads_as_it_says(layer: nn.Conv2d) -> bool:
    """Outside 'zeros' mode PyTorch pads as the constructor was told, whatever is assigned later."""
    if layer.padding_mode == "zeros":
        return True
    if isinstance(layer.padding, str):
        same = layer.padding == "same"
        sizes = zip(layer.weight.shape[2:], _pair(layer.dilation), strict=True)
        totals = [same * (kernel - 1) * dilation for kernel, dilation in sizes]
    else:
        totals = [2 * padding for padding in _pair(layer.padding)]
    sides = [side for total in reversed(totals) for side in (total // 2, total - total // 2)]
    return sides == list(layer._reversed_padding_repeated_twice)


class Conv2d(nn.Conv2d):
    def forward(self, input: Tensor) -> Any:
        if not _suits(input) or not _pads_as_it_says(self):
            return super().forward(input)
        weight = self.weight
        options = self.stride, self.padding, self.dilation, self.groups
        return functional.conv2d(
            _arranged(input, weight),
            weight,
            self.bias,
            *options,
            padding_mode=self.padding_mode,
        )


class ConvTranspose2d(nn.ConvTranspose2d):
    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Any:
        if not _suits(input):
            return super().forward(input, output_size)
        weight = self.weight
        options: Any = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return functional.conv_transpose2d(
            _arranged(input, weight), weight, self.bias, *options, output_size=output_size
        )


class MaxPool2d(nn.MaxPool2d):
    def forward(self, input: Tensor) -> Any:
        if not _suits(input):
            return super().forward(input)
        window = self.kernel_size, self.stride, self.padding, self.dilation
        return functional.max_pool2d(_arranged(input), *window, self.ceil_mode, self.return_indices)


class AvgPool2d(nn.AvgPool2d):
    def forward(self, input: Tensor) -> Any:
        if not _suits(input):
            return super().forward(input)
        window = self.kernel_size, self.stride, self.padding, self.ceil_mode
        return functional.avg_pool2d(
            _arranged(input), *window, self.count_include_pad, self.divisor_override
        )


class AdaptiveMaxPool2d(nn.AdaptiveMaxPool2d):
    def forward(self, input: Tensor) -> Any:
        if not _suits(input):
            return super().forward(input)
        size: Any = self.output_size
        return functional.adaptive_max_pool2d(_arranged(input), size, self.return_indices)


class AdaptiveAvgPool2d(nn.AdaptiveAvgPool2d):
    def forward(self, input: Tensor) -> Any:
        if not _suits(input):
            return super().forward(input)
        size: Any = self.output_size
        return functional.adaptive_avg_pool2d(_arranged(input), size)


class MaxUnpool2d(nn.MaxUnpool2d):
    def forward(self, input: Tensor, indices: Tensor, output_size: list[int] | None = None) -> Any:
        if not _suits(input):
            return super().forward(input, indices, output_size)
        window = self.kernel_size, self.stride, self.padding
        return functional.max_unpool2d(_arranged(input), indices, *window, output_size)


_REPLACEMENTS: dict[type, type] = {
    nn.Conv2d: Conv2d,
    nn.ConvTranspose2d: ConvTranspose2d,
    nn.MaxPool2d: MaxPool2d,
    nn.AvgPool2d: AvgPool2d,
    nn.AdaptiveMaxPool2d: AdaptiveMaxPool2d,
    nn.AdaptiveAvgPool2d: AdaptiveAvgPool2d,
    nn.MaxUnpool2d: MaxUnpool2d,
}
# The methods through which PyTorch's layers compute their result.
_COMPUTING_METHODS = ("forward", "_conv_forward", "_output_padding")


def _plain_base(layer: nn.Module) -> type | None:
    """The class of PyTorch's that `layer` computes exactly as, if Transom has a replacement."""
    for base in _REPLACEMENTS:
        if isinstance(layer, base) and all(
            name not in vars(layer) and getattr(type(layer), name, 0) is getattr(base, name, 0)
            for name in _COMPUTING_METHODS
        ):
            return base
    return None


@functools.cache
def _accelerated(original: type, base: type) -> type:
    if original is base:
        return _REPLACEMENTS[base]

    def reduce(self: nn.Module, protocol: SupportsIndex) -> Any:
        # Pickle finds classes by name, which this one shares with the original.
        return _empty_layer, (original, base), self.__getstate__()  # type: ignore[no-untyped-call]

    members = {"__module__": __name__, "__reduce_ex__": reduce}
    return type(original.__name__, (original, _REPLACEMENTS[base]), members)


def _empty_layer(original: type, base: type) -> Any:
    return object.__new__(_accelerated(original, base))


def _swap(layer: Any, base: type) -> None:
    original: Any = type(layer)
    if isinstance(layer, LazyModuleMixin) and layer.cls_to_become is not None:
        # It takes on that class in its first call.
        future: Any = layer.cls_to_become
        if future.forward is vars(base)["forward"]:
            layer.cls_to_become = _accelerated(future, base)
    elif parametrize.is_parametrized(layer):
        # Its class must stay outermost: removing a parametrization goes back to the first base.
        inner = _accelerated(original.__bases__[0], base)
        layer.__class__ = type(original.__name__, (inner,), dict(vars(original)))
    else:
        layer.__class__ = _accelerated(original, base)


def swap_layers(module: object) -> None:
    if not isinstance(module, nn.Module):
        kind = type(module).__name__
        raise TypeError(f"accelerate: module must be a torch.nn.Module, but is of type {kind}")
    for layer in module.modules():
        if base := _plain_base(layer):
            _swap(layer, base)
