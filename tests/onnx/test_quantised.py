"""Models that ONNX Runtime's tools have quantised, against its result for each node alone."""

import os

import numpy as np
import onnx
import pytest
from graphs import assert_match, oracle, parse, random
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

IMAGE = (1, 8, 12, 12)
# The body, the shape of the input, and the weights.
NETWORKS = {
    "residual": (
        """a = Conv<pads=[1,1,1,1]>(x, w, b) r = Relu(a) c = Conv<group=8, pads=[1,1,1,1]>(r, d)
        s = Add(c, r) p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(s) g = GlobalAveragePool(p)
        f = Flatten(g) y = Gemm<transB=1>(f, m, n)""",
        IMAGE,
        {"w": (8, 8, 3, 3), "b": (8,), "d": (8, 1, 3, 3), "m": (5, 8), "n": (5,)},
    ),
    "gates": (
        """a = Conv(x, w, b) s = Sigmoid(a) m = Mul(a, s) g = GlobalAveragePool(m) e = Conv(g, v)
        h = Sigmoid(e) k = Mul(m, h) l = LeakyRelu(k) y = AveragePool<kernel_shape=[3,3]>(l)""",
        IMAGE,
        {"w": (8, 8, 1, 1), "b": (8,), "v": (8, 8, 1, 1)},
    ),
    "skips": (
        """a = Conv<strides=[2,2]>(x, w) u = Resize(a, , twice) c = Concat<axis=1>(u, x)
        l, r = Split<axis=1, num_outputs=2>(c) s = Add(l, r) p = Pad(s, pads) y = Conv(p, w)""",
        IMAGE,
        {"w": (8, 8, 2, 2), "twice": np.float32([1, 1, 2, 2]), "pads": [0, 0, 1, 0, 0, 0, 0, 1]},
    ),
    "transposed": (
        "y = ConvTranspose<strides=[2,2]>(x, w, b)",
        IMAGE,
        {"w": (8, 4, 3, 3), "b": (4,)},
    ),
    "signal": (
        "a = Conv<dilations=[2]>(x, w) t = Transpose<perm=[0,2,1]>(a) y = MatMul(t, m)",
        (2, 3, 20),
        {"w": (6, 3, 3), "m": (6, 4)},
    ),
    "volume": ("y = Conv<pads=[1,1,1,1,1,1]>(x, w)", (1, 2, 4, 5, 6), {"w": (3, 2, 3, 3, 3)}),
}
FLOAT_KERNELS = {"Conv", "ConvTranspose", "Dense", "Reduce", "AveragePool", "Resize", "sigmoid"}


def float_model(name):
    body, shape, weights = NETWORKS[name]
    model = parse(f"(float{list(shape)} x) => (float y)", body, **weights)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return onnx.shape_inference.infer_shapes(model), {"x": random(*shape)}


class Samples:
    def __init__(self, inputs):
        self.left = [inputs]

    def get_next(self):
        return self.left.pop() if self.left else None


def quantised(name, folder, **options):
    model, inputs = float_model(name)
    quantization.quantize_static(model, path := folder / "int8.onnx", Samples(inputs), **options)
    return path, inputs


def assert_same_codes(ours, expected):
    """A tie may round the other way, which moves a few results by a step of their 255."""
    steps = np.abs(ours - expected) / (np.ptp(np.append(expected, 0)) / 255)
    assert ours.shape == expected.shape
    assert steps.max() < 2.5
    assert np.mean(steps > 0.01) < 0.05


def operators(command, model, inputs):
    shape = "x".join(map(str, inputs["x"].shape))
    lines = command("explain", model, shape, "--graph", "fuse").stdout.splitlines()[1:-1]
    return [line.split(" = ")[1].split("(")[0].split("[")[0] for line in lines]


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize(
    ("form", "activations", "weights", "per_channel"),
    [
        (QuantFormat.QDQ, QuantType.QUInt8, QuantType.QInt8, True),
        (QuantFormat.QDQ, QuantType.QInt8, QuantType.QInt8, False),
        (QuantFormat.QOperator, QuantType.QUInt8, QuantType.QUInt8, True),
    ],
)
def test_static(run, command, tmp_path, name, form, activations, weights, per_channel):
    model, inputs = quantised(
        name,
        tmp_path,
        quant_format=form,
        activation_type=activations,
        weight_type=weights,
        per_channel=per_channel,
    )
    assert_same_codes(run(model, inputs)[0], oracle(model, inputs)[0])
    if form == QuantFormat.QDQ:
        names = operators(command, model, inputs)
        assert (names.count("Quantise"), names.count("Dequantise")) == (1, 1)
        assert not FLOAT_KERNELS.intersection(names)


def test_steps_are_fused_into_the_convolution(command, tmp_path):
    model, inputs = quantised("residual", tmp_path)
    layer = "IntegerConv"
    kernels = [name for name in operators(command, model, inputs) if name != "Reshape"]
    assert kernels == ["Quantise", layer, layer, "MaxPool", "int8 average", layer, "Dequantise"]


def test_the_bits_are_the_same_everywhere(command, tmp_path):
    model, inputs = quantised("gates", tmp_path, per_channel=True)
    np.save(tmp_path / "x.npy", inputs["x"])
    results = set()
    for threads, instructions in [(1, {}), (3, {}), (2, {"TRANSOM_ISA": "portable"})]:
        flags = "-o", "y.npy", "--threads", threads
        command("run", model, "x.npy", *flags, env=os.environ | instructions)
        results.add((tmp_path / "y.npy").read_bytes())
    assert len(results) == 1


def test_16_bits_run_in_float(run, tmp_path):
    options = {"activation_type": QuantType.QUInt16, "weight_type": QuantType.QInt8}
    model, inputs = quantised("residual", tmp_path, **options)
    assert_match(run(model, inputs), oracle(model, inputs), tolerance=1e-4)


def test_dynamic(run, tmp_path):
    model, inputs = float_model("signal")
    path = tmp_path / "dynamic.onnx"
    quantization.quantize_dynamic(model, path, weight_type=QuantType.QUInt8)
    assert_match(run(path, inputs), oracle(path, inputs))


def test_sums_beyond_what_float32_holds_are_exact(run):
    generator = np.random.default_rng(0)
    x = generator.integers(200, 256, (3, 4001), np.uint8)
    w = generator.integers(100, 128, (4001, 5), np.int8)
    model = parse(
        "(uint8[3,4001] x) => (int32[3,5] y)", "y = MatMulInteger(x, w, z)", w=w, z=np.uint8(3)
    )
    np.testing.assert_array_equal(run(model, {"x": x})[0], (x.astype(int) - 3) @ w.astype(int))


def test_a_layer_whose_sums_could_overflow_runs_in_float(run):
    body = """c = QuantizeLinear(x, one) d = DequantizeLinear(c, one) v = DequantizeLinear(w, one)
        y = MatMul(d, v)"""
    w = np.full((40000, 1), 255, np.uint8)
    model = parse("(float[1,40000] x) => (float[1,1] y)", body, w=w, one=np.float32(1))
    (y,) = run(model, {"x": np.full((1, 40000), 255, np.float32)})
    np.testing.assert_allclose(y, [[255.0 * 255 * 40000]], rtol=1e-4)


def test_a_dead_channel_whose_bias_fills_32_bits_stays_on_codes(run, command, tmp_path):
    body = """c = QuantizeLinear(x, one) d = DequantizeLinear(c, one) v = DequantizeLinear(w, tiny)
        e = DequantizeLinear(b, tiny) y = Gemm(d, v, e)"""
    constants = {"one": np.float32(1), "tiny": np.float32(1e-9), "w": np.full((64, 2), 127, "i1")}
    bias = np.int32([2**31 - 1, -(2**31)])
    model = parse("(float[1,64] x) => (float[1,2] y)", body, b=bias, **constants)
    inputs = {"x": np.full((1, 64), 255, np.float32)}
    np.testing.assert_allclose(run(model, inputs)[0][0], 1e-9 * (bias + 64.0 * 127 * 255), 2**-16)
    assert "IntegerConv" in operators(command, tmp_path / "model.onnx", inputs)


def test_other_commands(command, tmp_path):
    model, _ = quantised("residual", tmp_path)
    weights = sum(np.prod(shape) for shape in NETWORKS["residual"][2].values())
    assert f"parameters     {weights} " in command("explain", model, "1x8x12x12").stdout
    assert "float model" in command("port", model, "1x8x12x12", "--to", "torch", status=1).stderr
