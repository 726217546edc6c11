"""Calls, networks and models that are too deep, too long or too large, under a 1 GiB cap."""

import json
import os
import re
import resource

import numpy as np
import onnx
import pytest
from safetensors.numpy import save_file

MEMORY = r"out of memory: .* limit of 1\.0 GiB"
BUDGET = r"constants and tables would take \d+ values, but the limit is"
VAST = "1x3x1000000x1000000"


@pytest.fixture
def capped(command):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))

    # Each further thread would take its stack and its own heap out of the cap.
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
    return lambda *arguments, status=1: command(
        *arguments, status=status, preexec_fn=cap, env=one_thread, timeout=60
    )


@pytest.fixture
def model(tmp_path):
    """Writes model.onnx. Constants are lists of integers, or arrays."""

    def write(body, shape="1,1,2,2", change=lambda graph: None, **constants):
        header = f'<ir_version: 9, opset_import: ["" : 19]> g (float[{shape}] x) => (float y)'
        proto = onnx.parser.parse_model(f"{header} {{ {body} }}")
        for name, value in constants.items():
            proto.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
        change(proto.graph)
        (tmp_path / "model.onnx").write_bytes(proto.SerializeToString())
        return "model.onnx"

    return write


def checkpoint(folder, text, **card):
    card = {"channels": 1, "mean": [0], "std": [1], "classes": []} | card
    metadata = {"transom.network": text, "transom.card": json.dumps(card)}
    save_file({}, folder / "model.safetensors", metadata)
    return "model.safetensors"


NETWORKS = {
    "nested brackets": ("MaxPool2d(" + "[" * 400_000, "nested more than 32 deep"),
    "nested Sequentials": ("Sequential(" * 50_000, "nested more than 32 deep"),
    "a long file": ("ReLU()\n" * 200_000, "at most 1000000 bytes"),
    "many layers": ("ReLU()\n" * 140_000, "more than 100000 layers"),
    "a long call": ("MaxPool2d(" + "[" * 30 + "1," * 450_000 + "]" * 30 + ")", "at most 10000"),
    "a long name": (
        f"({'a' * 400_000}): Sequential(" + "ReLU()\n" * 80_000 + ")",
        "name may have at most 256 bytes",
    ),
    "a vast layer": ("Linear(1000000000)\nLinear(1000000000, 1000000000)", MEMORY),
    "many large layers": ("Linear(10000)\n" * 5000, MEMORY),
    "many small layers": ("Linear(400)\n" * 5000, MEMORY),
    "a vast kernel": ("Conv2d(1, 100000, padding=50000)", MEMORY),
    "vast padding": ("ZeroPad2d(1000000)", MEMORY),
    "vast upsampling": ("Upsample(scale_factor=1e6)\nAdaptiveAvgPool2d(1)", MEMORY),
    "an endless axis": ("Upsample(size=(1, 9000000000000000000))", "from 1 to 1099511627776"),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_past_a_limit_is_refused(name, capped, tmp_path):
    text, message = NETWORKS[name]
    (tmp_path / "a.net").write_text(text)
    assert re.search(message, capped("run", "a.net", "1x1x2x2").stderr)


@pytest.mark.parametrize("layers", ["Linear(1000000000)", "Upsample(scale_factor=1e4)"])
def test_training_is_refused_before_it_writes(layers, capped, tmp_path):
    (tmp_path / "a.net").write_text(layers + "\nAdaptiveAvgPool2d(1)\nFlatten()\nLinear(2)")
    np.savez(tmp_path / "data.npz", x_train=np.zeros((2, 4, 4), "u1"), y_train=[0, 1])
    assert re.search(MEMORY, capped("train", "a.net", "data.npz", "--out", "run").stderr)
    assert not (tmp_path / "run").exists()


def test_a_checkpoint_cannot_claim_what_it_does_not_hold(capped, tmp_path):
    path = checkpoint(tmp_path, "Linear(1000000000)\nLinear(25)")
    assert "they lack 0.bias, 0.weight" in capped("run", path, "1x4").stderr
    path = checkpoint(tmp_path, "ReLU()", height=1e300, width=1)
    assert "height must be a whole number from 1 to" in capped("run", path, "1x4").stderr
    path = checkpoint(tmp_path, "ReLU()", classes=[{}] * 200_000)
    assert "nested deeper than" in capped("run", path, "1x4").stderr


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ("AdaptiveMaxPool2d((1, 1000000001))", "more than 100000 nodes"),
        ("Upsample(scale_factor=(1, 1000000000.5))", "limit of one ONNX file is 2000 MiB"),
    ],
)
def test_an_export_past_a_limit_is_refused(layer, message, capped, tmp_path):
    path = checkpoint(tmp_path, layer, height=2, width=2)
    assert message in capped("export", path, "-o", "out.onnx").stderr
    assert not (tmp_path / "out.onnx").exists()


FILLED = "k = ConstantOfShape(z) "
INTEGERS = "k = ConstantOfShape<value=int64[1] {0}>(z) "
CHAIN = " ".join(f"k{i + 1} = Relu(k{i})" for i in range(2000))
MODELS = {
    "a vast constant": (FILLED + "y = Identity(k)", [160_000] * 2, MEMORY),
    "a sum with one": (FILLED + "y = Add(x, k)", [10**5, 10**5, 2, 2], MEMORY),
    "a function of one": (FILLED + "y = Relu(k)", [10_000] * 2, BUDGET),
    "a cast of one": (FILLED + "y = Cast<to=11>(k)", [10_000] * 2, BUDGET),
    "a comparison of one": (FILLED + "y = Less(k, k)", [10_000] * 2, BUDGET),
    "the mean of one": (FILLED + "y = ReduceMean(k)", [1, 1, 10**5, 10**5], BUDGET),
    "one as a shape": (INTEGERS + "y = Reshape(x, k)", [10**10], BUDGET),
    "one as indices": (INTEGERS + "y = Gather(x, k)", [10**8], BUDGET),
    "a product of two": (FILLED + "y = MatMul(k, k)", [1400, 1400], BUDGET),
    "many functions": (f"k0 = ConstantOfShape(z) {CHAIN} y = Relu(k2000)", [10**6], BUDGET),
    "vast weights": (FILLED + "y = Conv(x, k)", [10**10, 1, 1, 1], MEMORY),
    "a long range": ("o = Div(z, z) y = Range(o, z, o)", 10**10, BUDGET),
    "a vast resize": ("y = Resize(x, , , z)", [1, 1, 10**5, 10**5], MEMORY),
    "a long resize": ("y = Resize(x, , , z)", [1, 1, 2**24, 2**24], BUDGET),
    "an endless resize": ("y = Resize(x, , , z)", [1, 1, 1, 10**10], "limit of 16777216"),
    "a vast tiling": ("y = Tile(x, z)", [1, 1, 10**6, 10**6], MEMORY),
    "a vast padding": ('y = Pad<mode="edge">(x, z)', [0, 0, 10**6, 10**6] * 2, MEMORY),
    "an overflow": ("y = Expand(x, z)", [2**40, 2**40, 1, 1], r"2\^63"),
    "many axes": ("y = Expand(x, z)", [1] * 9, "at most 8 axes"),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_past_a_limit_is_refused(name, capped, model):
    body, sizes, message = MODELS[name]
    assert re.search(message, capped("run", model(body, z=sizes), "1x1x2x2").stderr)


def test_a_model_cannot_claim_what_it_does_not_hold(capped, model, tmp_path):
    def claim(graph):
        graph.initializer[0].dims[0] = 25 * 10**9

    def claim_outside(graph):
        claim(graph)
        onnx.external_data_helper.set_external_data(graph.initializer[0], "w.data")

    (tmp_path / "w.data").write_bytes(bytes(4))
    for change, message in ((claim, "takes 100000000000 bytes"), (claim_outside, "cut short")):
        path = model("y = Add(x, w)", change=change, w=np.float32([0]))
        assert message in capped("run", path, "1x1x2x2").stderr


def test_a_model_with_too_many_parts_is_refused(capped, model):
    def add_nodes(graph):
        graph.node.extend([onnx.NodeProto()] * 100_000)

    def add_inputs(graph):
        graph.node[0].input.extend([""] * 1_000_000)

    for change, message in ((add_nodes, "100000 nodes"), (add_inputs, "1000000 nodes, tensors")):
        path = model("y = Sum(x)", change=change)
        assert "more than " + message in capped("run", path, "1x1x2x2").stderr


@pytest.mark.parametrize(
    ("call", "shape", "output"),
    [
        ("Conv2d(3, 8, 5, 3)", VAST, [1, 8, 333_332, 333_332]),
        ("Conv2d(3, 8, 1000000)", VAST, [1, 8, 1, 1]),
        ("ConvTranspose2d(3, 1, 3, 1000)", VAST, [1, 1, 999_999_003, 999_999_003]),
        ("AvgPool2d(1000000, 1, 500000)", VAST, [1, 3, 1_000_001, 1_000_001]),
        ("AvgPool2d((1, 2000000000), padding=(0, 1000000000))", "1x1x1x1", [1, 1, 1, 1]),
        ("MaxPool2d(100000, padding=50000)", "1x1x1x1", [1, 1, 1, 1]),
        ("MaxUnpool2d(2000000001, padding=1000000000)", "1x1x1x1", [1, 1, 1, 1]),
        ("Conv2d(1, 1, 3)", "1000000000000x1x5x5", [10**12, 1, 3, 3]),
    ],
)
def test_a_vast_call_is_explained_and_ported(call, shape, output, capped):
    figures = capped("explain", call, shape, "--json", "--html", "page.html", status=0).stdout
    assert json.loads(figures)["output_shape"] == output
    capped("explain", call, shape, "--at", "0,0", status=0)
    capped("port", call, shape, "--to", "tf", status=0)


@pytest.mark.parametrize("action", [["explain"], ["port", "--to", "torch"]])
@pytest.mark.parametrize(
    ("call", "shape", "message"),
    [
        ("MaxPool2d(3000000000)", VAST, "2147483647"),
        ("MaxPool2d(2)", "1x1x2x2000000000000", r"2\^40"),
        ("Linear(1000000000000)", "1x1000000000000", r"2\^63"),
        ("ZeroPadding2D(" + "[" * 30 + "1" + ", 1]" * 30 + ")", VAST, "padding must be"),
    ],
)
def test_a_call_past_a_limit_is_refused(action, call, shape, message, capped):
    assert re.search(message, capped(*action, call, shape).stderr)


def test_ten_thousand_layers_run_in_the_cap(capped, tmp_path):
    (tmp_path / "a.net").write_text("ZeroPad2d(1)\nMaxPool2d(3, 1)\n" * 5000)
    assert capped("run", "a.net", "1 2; 3 4", status=0).stdout.split() == ["4"] * 4
    capped("explain", "a.net", "1x1x2x2", "--html", "page.html", status=0)
    assert (tmp_path / "page.html").stat().st_size < 4e6


def test_ten_thousand_branches_run_in_the_cap(capped, model):
    names = [f"b{i}" for i in range(10_000)]
    body = " ".join(f"{name} = Relu(x)" for name in names) + f" y = Sum({', '.join(names)})"
    result = capped("run", model(body), "1 2; 3 -4", status=0).stdout
    assert [float(word) for word in result.split()] == [10_000, 20_000, 30_000, 0]


def test_a_constant_is_held_once_however_often_it_is_read(capped, model, tmp_path):
    body = "b0 = Relu(x) " + " ".join(f"b{i + 1} = Add(b{i}, k)" for i in range(2000))
    path = model(body + " y = ReduceMax(b2000)", "1,1", k=np.ones(200_000, np.float32))
    assert float(capped("run", path, "5", status=0).stdout) == 2005


def test_a_long_chain_of_views_needs_no_deep_stack(command, model):
    def small_stack():
        resource.setrlimit(resource.RLIMIT_STACK, (256 << 10, 256 << 10))

    body = " ".join(f"k{i + 1} = Transpose(k{i})" for i in range(20_000)) + " y = Add(x, k20000)"
    path = model(body, k0=np.float32([[10, 20], [30, 40]]))
    result = command("run", path, "1 2; 3 4", preexec_fn=small_stack).stdout
    assert result.split() == ["11", "22", "33", "44"]
