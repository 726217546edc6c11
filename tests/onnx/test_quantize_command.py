"""`transom quantize`, whose files ONNX Runtime must run and fuse."""

import numpy as np
import onnx
import onnxruntime
import pytest
from graphs import oracle, parse, random
from PIL import Image

BODY = """a = Conv<pads=[1,1,1,1]>(x, w) n = BatchNormalization(a, g, b, b, v) r = Relu(n)
    c = Conv(r, p, b) s = Add(c, r) t = Relu(s) m = MaxPool<kernel_shape=[2,2]>(t)
    e = GlobalAveragePool(m) f = Flatten(e) y = Gemm<transB=1>(f, d, o)"""


def save_model(folder, samples, opset=19, **changed):
    weights = {"w": (8, 3, 3, 3), "g": (8,), "b": (8,), "v": random(8) + 2, "p": (8, 8, 1, 1)}
    weights |= {"d": (4, 8), "o": (4,)} | changed
    model = parse("(float[N,3,8,8] x) => (float[N,4] y)", BODY, opset, **weights)
    onnx.save(model, folder / "float.onnx")
    np.save(folder / "samples.npy", samples)
    return model


def relative_error(ours, exact):
    return np.linalg.norm(ours - exact) / np.linalg.norm(exact)


@pytest.mark.parametrize("opset", [11, 19])
def test_the_file_is_near_the_float_model_in_both_runtimes(command, run, tmp_path, opset):
    model = save_model(tmp_path, x := random(40, 3, 8, 8), opset)
    report = command("quantize", "float.onnx", "samples.npy", "-o", "int8.onnx", "--samples", 30)
    assert "on 10 other samples" in report.stdout
    onnx.checker.check_model(path := tmp_path / "int8.onnx", full_check=True)
    (exact,), (theirs,) = oracle(model, {"x": x}), oracle(path, {"x": x})
    assert relative_error(theirs[:30], exact[:30]) < 0.02
    assert relative_error(run(path, {"x": x})[0], theirs) < 0.002


def test_onnx_runtime_fuses_every_layer(command, tmp_path):
    save_model(tmp_path, random(8, 3, 8, 8))
    command("quantize", "float.onnx", "samples.npy", "-o", "int8.onnx")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(tmp_path / "int8.onnx", options)
    fused = [node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node]
    assert " ".join(fused) == (
        "QuantizeLinear QLinearConv QLinearConv QLinearAdd MaxPool QLinearGlobalAveragePool "
        "Flatten QGemm"
    )


def test_an_odd_sample_does_not_stretch_the_ranges(command, tmp_path):
    x = random(41, 3, 8, 8)
    x[0] *= 1000
    model = save_model(tmp_path, x)
    command("quantize", "float.onnx", "samples.npy", "-o", "int8.onnx")
    usual = {"x": x[1:]}
    assert relative_error(oracle(tmp_path / "int8.onnx", usual)[0], oracle(model, usual)[0]) < 0.02


def test_the_layer_that_loses_most_comes_first(command, tmp_path):
    # One huge weight on a channel of zeros leaves the others of each filter no steps.
    w = random(8, 3, 3, 3)
    w[:, 0, 0, 0] = 200
    x = random(8, 3, 8, 8)
    x[:, 0] = 0
    save_model(tmp_path, x, w=w)
    report = command("quantize", "float.onnx", "samples.npy", "-o", "int8.onnx").stdout
    assert report.split("alone\n")[1].split()[1] == "n"


def test_refusals(command, tmp_path):
    save_model(tmp_path, random(2, 3, 8, 8))
    before = (tmp_path / "float.onnx").read_bytes()
    command("quantize", "float.onnx", "samples.npy", "-o", "./float.onnx", status=1)
    assert (tmp_path / "float.onnx").read_bytes() == before
    assert "real" in command("quantize", "float.onnx", "1x3x8x8", "-o", "a.onnx", status=1).stderr
    command("quantize", "float.onnx", "samples.npy", "-o", "a.onnx")
    again = command("quantize", "a.onnx", "samples.npy", "-o", "b.onnx", status=1)
    assert "quantised already" in again.stderr
    save_model(tmp_path, np.full((2, 3, 8, 8), np.nan, np.float32))
    assert (
        "NaN" in command("quantize", "float.onnx", "samples.npy", "-o", "b.onnx", status=1).stderr
    )
    assert not (tmp_path / "b.onnx").exists()


def test_tiles_give_the_bits_of_the_whole_picture(command, tmp_path):
    body = "a = Conv<pads=[1,1,1,1]>(x, w) r = Relu(a) y = Conv<pads=[1,1,1,1]>(r, v)"
    model = parse("(float[N,3,H,W] x) => (float[N,3,H,W] y)", body, w=(8, 3, 3, 3), v=(3, 8, 3, 3))
    onnx.save(model, tmp_path / "float.onnx")
    Image.fromarray(np.uint8(127 * random(150, 170, 3) + 127)).save(tmp_path / "a.png")
    command("quantize", "float.onnx", "a.png", "-o", "int8.onnx")
    command("run", "int8.onnx", "a.png", "-o", "whole.png")
    assert "exact" in command("run", "int8.onnx", "a.png", "-o", "tiles.png", "--tile", 64).stderr
    assert (tmp_path / "whole.png").read_bytes() == (tmp_path / "tiles.png").read_bytes()


def quantize(command, folder, model, samples, *flags, status=0):
    onnx.save(model, folder / "float.onnx")
    np.save(folder / "samples.npy", samples)
    return command("quantize", "float.onnx", "samples.npy", "-o", "a.onnx", *flags, status=status)


def one_layer(batch="N"):
    signature = f"(float[{batch},3,8,8] x) => (float[{batch},4,6,6] y)"
    return parse(signature, "y = Conv(x, w)", w=(4, 3, 3, 3))


X = random(4, 3, 8, 8)


@pytest.mark.parametrize(
    ("samples", "flags", "words"),
    [
        (X[:0], (), "holds no samples"),
        (X[0], (), "is 3x8x8: it needs a batch axis"),
        (X * 0, (), "all zeros"),
        (X * np.float32(1e25), (), "too large"),
        (np.concatenate([X, X * np.nan]), ("--samples", 4), "NaN in sample 4"),
        (X, ("--mean", 3, "--std", 2), "needs pictures"),
    ],
)
def test_unfit_data_is_refused(command, tmp_path, samples, flags, words):
    assert words in quantize(command, tmp_path, one_layer(), samples, *flags, status=1).stderr
    assert not (tmp_path / "a.onnx").exists()


def test_a_fixed_batch_is_fed_whole(command, tmp_path):
    model, x = one_layer(4), random(11, 3, 8, 8)
    assert "on 4 other samples" in quantize(command, tmp_path, model, x, "--samples", 3).stdout
    given = {"x": x[:4]}
    assert relative_error(oracle(tmp_path / "a.onnx", given)[0], oracle(model, given)[0]) < 0.02
    assert "batches of 4" in quantize(command, tmp_path, model, x[:3], status=1).stderr


def test_the_agreement_is_of_the_worst_output(command, tmp_path):
    v, x = random(4, 3, 3, 3), X.copy()
    v[:, 0, 0, 0], x[:, 0] = 200, 0
    signature = "(float[N,3,8,8] x) => (float[N,4,6,6] y, float[N,4,6,6] z)"
    model = parse(signature, "y = Conv(x, w) z = Conv(x, v)", w=(4, 3, 3, 3), v=v)
    figure, name = quantize(command, tmp_path, model, x).stdout.split("up to ")[1].split()[:2]
    error = relative_error(oracle(tmp_path / "a.onnx", {"x": x})[1], oracle(model, {"x": x})[1])
    assert (float(figure[:-1]), name) == (pytest.approx(100 * error, abs=0.2), "('z')")


def test_computed_weights_are_quantised_or_named(command, tmp_path):
    body = """n = ReduceL2(v, axes) w = Div(v, n) a = Conv(x, w) b = MatMul(m, a)
        t = Transpose(d) y = MatMul(b, t)"""
    weights = {"v": (4, 3, 3, 3), "axes": [1, 2, 3], "m": (6, 6), "d": (5, 6)}
    model = parse("(float[N,3,8,8] x) => (float[N,4,6,5] y)", body, **weights)
    done = quantize(command, tmp_path, model, X)
    assert sorted(done.stdout.split("alone\n")[1].split()[1::2]) == ["a", "y"]
    assert "matrix: b." in done.stderr
    given = {"x": X}
    assert relative_error(oracle(tmp_path / "a.onnx", given)[0], oracle(model, given)[0]) < 0.03
