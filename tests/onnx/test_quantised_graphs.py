"""Random quantised graphs against ONNX Runtime. Their scales are powers of two, so that floats are
exact too, and no tie can round the other way."""

from random import Random

import numpy as np
import pytest
from graphs import assert_match, oracle, parse, random

COUNT = 40


class Sketch:
    def __init__(self, seed):
        self.choice, self.numbers = Random(seed).choice, np.random.default_rng(seed)
        self.lines, self.constants = [], {}

    def add(self, op, *inputs):
        """An input that is no name is a constant."""
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.lines.append(f"v{len(self.lines)} = {op}({', '.join(names)})")
        return f"v{len(self.lines) - 1}"

    def constant(self, value):
        self.constants[name := f"c{len(self.constants)}"] = np.asarray(value)
        return name

    def rounded(self, x):
        scale = np.float32(2.0 ** -self.choice([3, 4, 5]))
        zero_point = self.choice([np.int8(-60), np.int8(7), np.uint8(0), np.uint8(100)])
        codes = self.add("QuantizeLinear", x, scale, zero_point)
        return self.add("DequantizeLinear", codes, scale, zero_point)

    def weights(self, shape, axis):
        codes = self.numbers.integers(-128, 128, shape, np.int8)
        scales = np.float32(0.5 ** self.numbers.integers(7, 10, shape[axis]))
        zero_points = self.numbers.integers(-3, 3, shape[axis], np.int8)
        return self.add(f"DequantizeLinear<axis={axis}>", codes, scales, zero_points)

    def convolve(self, op, x, shape):
        groups, each, side = self.choice([1, shape[1]]), self.choice([1, 4]), self.choice([1, 3])
        channels, shape[1] = shape[1], groups * each
        if op == "Conv":
            weights = self.weights((shape[1], channels // groups, side, side), 0)
        else:
            weights = self.weights((channels, each, side, side), 1)
        bias = np.float32(self.numbers.integers(-8, 8, shape[1]) / 16)
        return self.add(f"{op}<group={groups}, pads={[side // 2] * 4}>", x, weights, bias)

    def layer(self, x, shape, other):
        """Changes `shape` to that of the result. `other` has the same shape as `x`."""
        axis = self.choice(range(4))
        ops = "Conv Conv ConvTranspose MatMul Relu Abs Clip Add Sub Mul Concat Transpose Slice"
        match op := self.choice([*ops.split(), "Resize", "MaxPool", "Pad", "gate"]):
            case "Conv" | "ConvTranspose":
                return self.convolve(op, x, shape)
            case "MatMul":
                features, shape[3] = shape[3], 5
                return self.add(op, x, self.weights((features, 5), 1))
            case "Clip":
                return self.add(op, x, np.float32(-0.5), np.float32(1.25))
            case "Add" | "Sub" | "Mul":
                return self.add(op, other, x)
            case "gate":
                return self.add("Mul", x, self.rounded(self.add("GlobalMaxPool", x)))
            case "Concat":
                shape[axis] *= 2
                return self.add(f"Concat<axis={axis}>", x, other)
            case "Transpose":
                axes = self.numbers.permutation(4).tolist()
                shape[:] = [shape[i] for i in axes]
                return self.add(f"Transpose<perm={axes}>", x)
            case "Slice":
                step = self.choice([-1, 2])
                shape[axis] = -(-shape[axis] // abs(step))
                return self.add(op, x, [min(step, 0)], [999 * step], [axis], [step])
            case "Resize":
                shape[2:] = 2 * shape[2], 3 * shape[3]
                return self.add(op, x, "", np.float32([1, 1, 2, 3]))
            case "MaxPool":
                return self.add("MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>", x)
            case "Pad":
                shape[1:] = [size + 1 for size in shape[1:]]
                return self.add(
                    op, x, [0, 0, 1, 0, 0, 1, 0, 1], np.float32(self.choice([0, 0.3125]))
                )
        return self.add(op, x)


@pytest.mark.parametrize("seed", range(COUNT))
def test_random_graph(run, seed):
    sketch = Sketch(seed)
    choice = sketch.choice
    first = [choice([1, 2, 8]), choice([1, 3, 4, 20]), choice([1, 4, 6]), choice([1, 4, 6])]
    values = [(sketch.rounded("x"), first)]
    for _ in range(choice(range(2, 10))):
        x, shape = choice(values[-2:])
        other = choice([name for name, own in values if own == shape])
        y = sketch.layer(x, shape := list(shape), other)
        values.append((sketch.rounded(y) if choice(range(4)) else y, shape))
    ends = f"y = Identity({values[-1][0]}) z = Identity({choice(values)[0]})"
    signature = "(float[N,C,H,W] x) => (float[a,b,c,d] y, float[e,f,g,h] z)"
    model = parse(signature, "\n".join([*sketch.lines, ends]), **sketch.constants)
    inputs = {"x": 3 * random(*first, seed=seed)}
    assert_match(run(model, inputs), oracle(model, inputs))
