"""Signals and volumes with seeded attributes, against ONNX Runtime."""

import numpy as np
import pytest
from graphs import assert_match, oracle, parse, random

# Of one model, whose outputs they all are.
WINDOWS = 12


def check(run, x, lines, **constants):
    """Each line makes the values before its equals sign."""
    outputs = ", ".join(line.partition(" = ")[0] for line in lines)
    model = parse(f"(float{list(x.shape)} x) => ({outputs})", "\n".join(lines), **constants)
    assert_match(run(model, {"x": x}), oracle(model, {"x": x}))


def random_window(generator, axes):
    """Its padding is narrower than its kernel, as ONNX Runtime demands of poolings."""
    kernel, strides, dilations = (generator.integers(1, most, axes) for most in (4, 4, 3))
    pads = generator.integers(0, np.tile(kernel, 2))
    window = {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "pads": pads}
    return kernel, strides, ", ".join(f"{name}={v.tolist()}" for name, v in window.items())


@pytest.fixture(params=[(2, 4, 11), (2, 4, 6, 7, 9)], ids=["1-D", "3-D"])
def x(request):
    return random(*request.param)


def test_convolutions(run, x):
    generator, lines, weights = np.random.default_rng(1), [], {"bias": (4,)}
    for i in range(WINDOWS):
        kernel, strides, window = random_window(generator, x.ndim - 2)
        window += f", group={(groups := 2 ** (i % 3))}"
        weights[f"w{i}"] = (4, 4 // groups, *kernel)
        extra = generator.integers(0, strides).tolist()
        lines.append(f"c{i} = Conv<{window}>(x, w{i}, bias)")
        lines.append(f"t{i} = ConvTranspose<{window}, output_padding={extra}>(x, w{i}, bias)")
    check(run, x, lines, **weights)


def test_poolings(run, x):
    generator = np.random.default_rng(2)
    lines = [f"global{kind} = Global{kind}Pool(x)" for kind in ("Max", "Average", "Lp")]
    for i in range(WINDOWS):
        window = random_window(generator, x.ndim - 2)[2] + f", ceil_mode={i % 2}"
        lines.append(f"m{i}, i{i} = MaxPool<{window}, storage_order={i // 2 % 2}>(x)")
        lines.append(f"a{i} = AveragePool<{window}, count_include_pad={i // 2 % 2}>(x)")
        lines.append(f"l{i} = LpPool<{window}, p={1 + i % 3}>(x)")
    halving = "kernel_shape={0}, strides={0}".format([2] * (x.ndim - 2))
    lines += [f"m, i = MaxPool<{halving}>(x)", f"u = MaxUnpool<{halving}>(m, i, whole)"]
    check(run, x, lines, whole=list(x.shape))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resizing(run, x, mode):
    """Of the input, and of a convolution's result, whose channels lie last."""
    generator = np.random.default_rng(3)
    lines, constants = ["c = Conv(x, w)"], {"w": (4, 4, *[1] * (x.ndim - 2))}
    for i in range(WINDOWS):
        coordinates = ("half_pixel", "align_corners", "asymmetric")[i % 3]
        constants[f"s{i}"] = np.float32([1, 1, *generator.choice([0.5, 1, 1.75, 2], x.ndim - 2)])
        attributes = f'mode="{mode}", coordinate_transformation_mode="{coordinates}"'
        lines.append(f"r{i} = Resize<{attributes}>({'xc'[i % 2]}, , s{i})")
    check(run, x, lines, **constants)


@pytest.mark.parametrize("node", ["Conv(x, w)", "MaxPool<kernel_shape=[2,2,2]>(x)"])
def test_an_input_that_lacks_an_axis_is_named(run, node):
    model = parse("(float[] x) => (y)", f"y = {node}", w=(2, 2, 1, 1, 1))
    error = run(model, {"x": random(2, 2, 4, 4)}, status=1)
    assert "for an input of 5 axes, but the input is 2x2x4x4" in error


def test_an_array_is_taken_in_batches(run, x):
    model = parse(f"(float[N,{str(x.shape[1:])[1:-1]}] x) => (y)", "y = GlobalMaxPool(x)")
    assert_match(run(model, {"x": x}, "--batch-size", 1), oracle(model, {"x": x}))
