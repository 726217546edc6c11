"""The extension's PyTorch operators, with the same arguments, for calls that PyTorch must see."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from transom._arrays import prepare
from transom._functions import (
    ConvKernels,
    Convolution,
    Kernel,
    LinearMap,
    MaxPool,
    gather,
    uncompiled,
)
from transom._loader import core


def _as_tensor(array: Any) -> Tensor:
    if isinstance(array, Tensor):
        return array
    # A copy, because autograd cannot tell when another library changes what it has saved.
    if isinstance(array, np.ndarray):
        return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
    return torch.utils.dlpack.from_dlpack(array).clone()


def _as_tensors(op: str, **arrays: Any) -> list[Tensor]:
    if not all(isinstance(array, Tensor) for array in arrays.values()):
        arrays = prepare(op, arrays, keep_whole_numbers=False)
    return [_as_tensor(array) for array in arrays.values()]


def _autocasts(tensor: Tensor) -> bool:
    is_eligible = tensor.is_floating_point() and tensor.dtype != torch.float64
    return is_eligible and not tensor.is_meta and torch.is_autocast_enabled(tensor.device.type)


def _widened(tensor: Tensor) -> Tensor:
    """On the CPU, PyTorch's autocast runs unpooling and most poolings of volumes in float32."""
    return tensor.float() if tensor.is_cpu and _autocasts(tensor) else tensor


@uncompiled
def _convolve(op: str, axes: int, input: Tensor, weight: Any, bias: Any, *options: Any) -> Any:
    given = {} if bias is None else {"bias": bias}
    input, weight, *biases = (
        tensor.to(torch.get_autocast_dtype(tensor.device.type)) if _autocasts(tensor) else tensor
        for tensor in _as_tensors(f"{op}{axes}d", input=input, weight=weight, **given)
    )
    operator = getattr(core, f"torch_{op}")
    gradients = getattr(core, f"torch_{op}_gradients")(axes, input, weight, *options)
    kernels = ConvKernels(
        axes,
        lambda *tensors: operator(axes, *tensors, *options),
        gradients.of_input,
        gradients.of_weight,
        gradients.of_bias,
    )
    return Convolution.call(kernels, input, weight, None, biases[0] if biases else None)


@uncompiled
def _take_maxima(
    operator: Kernel, resolve: Kernel, axes: int, input: Tensor, *arguments: Any
) -> Any:
    *options, return_indices = arguments
    if axes == 3 and not (return_indices and operator is core.torch_max_pool):
        input = _widened(input)
    scatter = resolve(axes, input, *options).of_input
    pair = MaxPool.call(lambda images: operator(axes, images, *options, True), scatter, axes, input)
    return pair if return_indices else pair[0]


def _map(kernel: Kernel, transposed: Kernel, input: Tensor, indices: None = None) -> Any:
    """Applies the first of two linear kernels that are each other's transpose."""
    return LinearMap.call(kernel, partial(_map, transposed, kernel), input, indices)


@uncompiled
def _average(operator: Kernel, resolve: Kernel, axes: int, input: Tensor, *options: Any) -> Any:
    if axes == 3:
        input = _widened(input)
    share_out = resolve(axes, input, *options).of_input
    return _map(lambda images, _: operator(axes, images, *options), share_out, input)


torch_conv = partial(_convolve, "conv")
torch_conv_transpose = partial(_convolve, "conv_transpose")
torch_max_pool = partial(_take_maxima, core.torch_max_pool, core.torch_max_pool_gradients)
torch_adaptive_max_pool = partial(
    _take_maxima, core.torch_adaptive_max_pool, core.torch_adaptive_max_pool_gradients
)
torch_avg_pool = partial(_average, core.torch_avg_pool, core.torch_avg_pool_gradients)
torch_adaptive_avg_pool = partial(
    _average, core.torch_adaptive_avg_pool, core.torch_adaptive_avg_pool_gradients
)


@uncompiled
def torch_max_unpool(axes: int, input: Tensor, indices: Any, *options: Any) -> Any:
    input, indices = _as_tensors(f"max_unpool{axes}d", input=input, indices=indices)
    input = _widened(input)
    # As in PyTorch, a value that a later one overwrote gets the gradient too.
    return LinearMap.call(
        lambda *tensors: core.torch_max_unpool(axes, *tensors, *options),
        partial(gather, axes),
        input,
        indices,
    )


@uncompiled
def torch_dropout(input: Tensor, rate: float, seed: int | None) -> Any:
    def drop(values: Tensor, _: None) -> Any:
        return core.torch_dropout(values, rate, seed)

    # The seed and the shape give the mask again, so none is stored.
    return _map(drop, drop, input)
