"""The three autograd functions that all operators come down to.

Their derivatives are made of the same functions, so they can be differentiated any number of times.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from transom._loader import core
from transom._torch_state import is_recording, transforms, with_memory

# Computes on plain memory, unseen by PyTorch.
Kernel = Callable[..., Any]

# Makes torch.compile run a function as it is, since it cannot see into the extension.
uncompiled: Callable[[Kernel], Kernel] = torch.compiler.disable


def _in_float32(kernel: Kernel, *tensors: Tensor | None) -> Any:
    """Runs 16-bit types in float32, for which alone the CPU has tuned kernels."""
    given = [tensor for tensor in tensors if tensor is not None]
    dtype = given[0].dtype
    is_half = dtype in (torch.float16, torch.bfloat16)
    if not is_half or not all(tensor.is_cpu and tensor.dtype == dtype for tensor in given):
        return kernel(*tensors)
    return kernel(*(None if tensor is None else tensor.float() for tensor in tensors)).to(dtype)


def _refuse_what_would_be_wrong() -> None:
    if is_recording():
        raise RuntimeError(
            "torch.jit.trace, make_fx and torch.func.linearize cannot record Transom's operators; "
            "use PyTorch's layers with transom.torch.accelerate, which steps aside for them"
        )
    # PyTorch hides what a function's `jvp` does from any forward-mode transform around it.
    if transforms().count("Jvp") > 1:
        raise RuntimeError(
            "Transom's operators do not support forward mode inside forward mode; make one of the "
            "two reverse mode, as torch.func.hessian does"
        )


class _Function(torch.autograd.Function):
    def __init_subclass__(cls) -> None:
        # `apply` asks for this in every call, and working it out takes longer than a small layer.
        cls.forward.__signature__ = inspect.signature(cls.forward)  # type: ignore[attr-defined]

    @classmethod
    @uncompiled
    def call(cls, *arguments: Any) -> Any:
        if core.torch_has_mode():
            _refuse_what_would_be_wrong()
        return cls.apply(*map(with_memory, arguments))  # type: ignore[no-untyped-call]

    @classmethod
    def vmap(cls, info: Any, in_dims: Sequence[int | None], *arguments: Any) -> Any:
        """One call for each sample, as the weights may differ between them too."""
        if info.batch_size == 0:
            raise ValueError("vmap: Transom's operators need at least one sample to map over")
        axes = list(zip(arguments, in_dims, strict=True))
        results = [
            cls.call(*(value if axis is None else value.select(axis, i) for value, axis in axes))
            for i in range(info.batch_size)
        ]
        if isinstance(results[0], Tensor):
            return torch.stack(results), 0
        return tuple(map(torch.stack, zip(*results, strict=True))), (0, 0)


class LinearMap(_Function):
    """`kernel(input, indices)`, linear in `input`. Its `transpose` must be differentiable."""

    @staticmethod
    def forward(kernel: Kernel, transpose: Kernel, input: Tensor, indices: Tensor | None) -> Any:
        return kernel(input, indices)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.kernel, ctx.transpose, _, indices = inputs
        ctx.save_for_backward(indices)
        ctx.save_for_forward(indices)

    @staticmethod
    @uncompiled
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return None, None, ctx.transpose(gradient, *ctx.saved_tensors), None

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Any:
        return LinearMap.call(ctx.kernel, ctx.transpose, tangents[2], *ctx.saved_tensors)


def gather(axes: int, images: Tensor, indices: Tensor) -> Tensor:
    """Reads each channel at its `indices`. A window of padding alone has -1, and reads 0."""
    values = images.flatten(-axes).gather(-1, indices.flatten(-axes).clamp(min=0))
    return torch.where(indices < 0, 0, values.view_as(indices))


class MaxPool(_Function):
    """`kernel(input)` gives values and indices; `scatter(gradient, indices)` adds up gradients.

    `axes` is the number of spatial axes.
    """

    @staticmethod
    def forward(kernel: Kernel, scatter: Kernel, axes: int, input: Tensor) -> Any:
        return kernel(input)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.scatter, ctx.gather = inputs[1], partial(gather, inputs[2])
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(output[1])
        ctx.save_for_backward(output[1])
        ctx.save_for_forward(output[1])

    @staticmethod
    @uncompiled
    def backward(ctx: Any, gradient: Tensor | None, _: None) -> Any:
        if gradient is None:
            return None, None, None, None
        return (
            None,
            None,
            None,
            LinearMap.call(ctx.scatter, ctx.gather, gradient, *ctx.saved_tensors),
        )

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        return ctx.gather(tangents[3], *ctx.saved_tensors), None


@dataclass(frozen=True)
class ConvKernels:
    spatial_axes: int
    output: Kernel
    input_gradient: Kernel
    weight_gradient: Kernel
    bias_gradient: Kernel

    def compute(self, input: Any, weight: Any, output: Any, bias: Any = None) -> Any:
        if output is None:
            return _in_float32(self.output, input, weight, bias)
        if input is None:
            return _in_float32(self.input_gradient, output, weight)
        return _in_float32(self.weight_gradient, output, input)

    def spread(self, per_channel: Tensor, shape: torch.Size) -> Tensor:
        return per_channel.reshape(-1, *[1] * self.spatial_axes).expand(shape)


class Convolution(_Function):
    """Computes whichever of `input`, `weight` and `output` is None from the other two.

    The sum of `output * convolve(input, weight)` is linear in each of the three. The convolution
    and its two gradients are that sum's three derivatives, so each one's gradients are the others.
    """

    @staticmethod
    def forward(kernels: ConvKernels, input: Any, weight: Any, output: Any, bias: Any) -> Any:
        return kernels.compute(input, weight, output, bias)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.kernels, *factors, _ = inputs
        ctx.shape = output.shape
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*factors)
        ctx.save_for_forward(*factors)

    @staticmethod
    @uncompiled
    def backward(ctx: Any, gradient: Tensor | None) -> Any:
        results: list[Tensor | None] = [None] * 4
        if gradient is None:
            return None, *results
        *needs_factor, needs_bias = ctx.needs_input_grad[1:]
        factors = [gradient if factor is None else factor for factor in ctx.saved_tensors]
        for place, needed in enumerate(needs_factor):
            if needed:
                results[place] = _convolve(ctx.kernels, _replaced(factors, place, None))
        if needs_bias:
            results[3] = _sum_channels(ctx.kernels, gradient)
        return None, *results

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Any:
        *of_factors, of_bias = tangents[1:]
        terms = [
            _convolve(ctx.kernels, _replaced(ctx.saved_tensors, place, tangent))
            for place, tangent in enumerate(of_factors)
            if tangent is not None
        ]
        if of_bias is not None:
            terms.append(ctx.kernels.spread(of_bias, ctx.shape).clone())
        return sum(terms[1:], terms[0])


def _replaced(factors: Sequence[Any], place: int, factor: Tensor | None) -> list[Any]:
    return [*factors[:place], factor, *factors[place + 1 :]]


def _convolve(kernels: ConvKernels, factors: list[Any]) -> Any:
    # A plain backward pass records nothing, and `apply` takes longer than a small gradient.
    first, second = (factor for factor in factors if factor is not None)
    if core.torch_follows(first, second, None):
        return Convolution.call(kernels, *factors, None)
    return kernels.compute(*map(with_memory, factors))


def _sum_channels(kernels: ConvKernels, images: Tensor) -> Any:
    kernel = kernels.bias_gradient
    if not core.torch_follows(images, None, None):
        return _in_float32(kernel, with_memory(images))
    shape = images.shape
    return LinearMap.call(
        lambda terms, _: _in_float32(kernel, terms),
        lambda sums, _: kernels.spread(sums, shape),
        images,
        None,
    )
