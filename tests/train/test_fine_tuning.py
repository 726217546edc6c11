"""Pretrained models on new classes: heads, frozen layers, rates, and the way back to ONNX."""

import json
import signal
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image
from safetensors.numpy import load_file

BODY = """
    a = Conv<pads=[1,1,1,1]>(x, first, shift)
    n = BatchNormalization(a, scale, offset, mean, variance)
    r = Relu(n)
    b = Conv<pads=[1,1,1,1]>(r, second)
    s = Add(r, b)
    p = GlobalAveragePool(s)
    flat = Constant<value_ints=[1, 4]>()
    f = Reshape<allowzero=1>(p, flat)
"""
# The last layers, and the shape of their weights for five outputs.
HEADS = {
    "gemm": ("y = Gemm<transB=1>(f, head, bias)", (5, 4)),
    "matmul": ("m = MatMul(f, head) z = Add(m, bias) y = Softmax(z)", (4, 5)),
    "conv": (
        "c = Conv(p, head, bias) rows = Constant<value_ints=[1, 5]>() y = Reshape(c, rows)",
        (5, 4, 1, 1),
    ),
}
TRAIN = ["train", "a.onnx", "data.npz", "--batch-size", 16, "--epochs"]


@pytest.fixture
def export(tmp_path):
    """Writes a.onnx as an exporter would for one 16x16 picture, and returns its weights."""

    def write(head="gemm"):
        text, shape = HEADS[head]
        model = onnx.parser.parse_model(f"""
            <ir_version: 9, opset_import: ["" : 18]>
            g (float[1,1,16,16] x) => (float[1,5] y) {{ {BODY} {text} }}""")
        shapes = {"first": (4, 1, 3, 3), "second": (4, 4, 3, 3), "head": shape, "bias": (5,)}
        shapes |= dict.fromkeys(["shift", "scale", "offset", "mean"], (4,))
        random = np.random.default_rng(0)
        start = {name: random.normal(0, 0.5, size).astype("f") for name, size in shapes.items()}
        start["variance"] = np.full(4, 0.7, "f")
        for name, values in start.items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
        for node in model.graph.node:
            node.name = {"a": "stem.conv", "n": "stem.norm"}.get(node.output[0], node.output[0])
        onnx.save(model, tmp_path / "a.onnx")
        return start

    return write


@pytest.mark.parametrize("head", HEADS)
def test_an_export_gets_a_new_head_and_goes_back(head, export, make_data, command, tmp_path):
    export(head)
    images, _ = make_data(64)
    said = command(*TRAIN, 1, "--resize", 12, "--out", "run").stderr
    assert "replaced by a new one with 3 outputs" in said
    result = json.loads(command("eval", "run/model.safetensors", "data.npz", "--json").stdout)
    assert result["classes"] == ["0", "1", "2"]

    x = images[:5].transpose(0, 3, 1, 2).astype("f") / 255
    np.save(tmp_path / "x.npy", x)
    command("run", "run/model.safetensors", "x.npy", "-o", "y.npy")
    command("export", "run/model.safetensors", "-o", "b.onnx")
    onnx.checker.check_model(tmp_path / "b.onnx", full_check=True)
    (theirs,) = onnxruntime.InferenceSession(tmp_path / "b.onnx").run(None, {"x": x})
    assert theirs.shape == (5, 3)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), theirs, atol=1e-5)


@pytest.mark.parametrize(
    ("flags", "head", "body"),
    [("", 3e-3, 3e-5), ("--lr 0.01", 0.01, 3e-5), ("--body-lr 0.02", 3e-3, 0.02)],
)
def test_head_and_body_have_their_own_rates(
    flags, head, body, export, make_data, command, tmp_path
):
    start = export()
    make_data(16)
    command(*TRAIN, 1, "--out", "run", *flags.split())
    trained = load_file(tmp_path / "run/model.safetensors")
    # Adam's first step moves every weight by the learning rate, and the new bias starts from 0.
    np.testing.assert_allclose(abs(trained["bias"]), head, rtol=0.01)
    np.testing.assert_allclose(np.median(abs(trained["second"] - start["second"])), body, rtol=0.01)


@pytest.mark.parametrize(
    ("flags", "learnt"),
    [("--freeze", ""), ("--freeze stem", "second"), ("--freeze stem.norm,b", "first shift")],
)
def test_frozen_layers_stay(flags, learnt, export, make_data, command, tmp_path):
    start = export()
    make_data(32)
    command(*TRAIN, 1, *flags.split(), "--out", "run")
    trained = load_file(tmp_path / "run/model.safetensors")
    body = start.keys() - {"head", "bias"}
    assert {name for name in body if (trained[name] != start[name]).any()} == set(learnt.split())


def test_an_unknown_layer_is_refused_with_the_nearest(export, make_data, command, tmp_path):
    export()
    make_data(32)
    said = command(*TRAIN, 1, "--freeze", "stem.nrom", "--out", "run", status=1).stderr
    assert "The nearest names are stem.norm," in said
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("flags", [[], ["--freeze", "stem"]])
def test_fine_tuning_resumes_to_the_same_bits(flags, export, make_data, command, tmp_path):
    export()
    make_data(72)
    command(*TRAIN, 2, *flags, "--out", "whole", "--threads", 2)
    command(*TRAIN, 1, *flags, "--out", "broken", "--threads", 1)
    resume = [*TRAIN, 2, *flags, "--out", "broken", "--threads", 1, "--resume"]
    assert "frozen weights" in command(*resume, "--freeze", "b", status=1).stderr
    assert "body learning rate" in command(*resume, "--body-lr", 0.1, status=1).stderr
    command(*resume)
    whole, broken = (tmp_path / run / "model.safetensors" for run in ("whole", "broken"))
    assert whole.read_bytes() == broken.read_bytes()


def write_folders(folder, images, labels, names):
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder / names[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[..., 0]).save(folder / names[label] / f"{index}.png")


def test_a_subset_of_the_classes_keeps_the_head(export, make_data, command, tmp_path):
    export()
    write_folders(tmp_path / "two", *make_data(16, classes=2), ["dog", "bee"])
    (tmp_path / "names.txt").write_text("ant\nbee\ncat\ndog\neel\n")
    said = command("train", "a.onnx", "two", "--labels", "names.txt", "--out", "run").stderr
    assert "replaced" not in said
    assert load_file(tmp_path / "run/model.safetensors")["head"].shape == (5, 4)


def test_a_checkpoint_gets_a_new_head_and_keeps_its_crop(make_data, command, tmp_path):
    write_folders(tmp_path / "two", *make_data(16, classes=2), ["dog", "bee"])
    make_data(30, channels=3)
    net = "Conv2d(4, 3); ReLU(); Flatten(); Linear(3)"
    command("train", net, "data.npz", "--out", "a", "--preprocess", "imagenet", "--resize", 12)
    evaluate = ["eval", "a/model.safetensors", "data.npz", "--json"]
    assert command(*evaluate).stdout == command(*evaluate, "--preprocess", "imagenet").stdout

    command("train", "a/model.safetensors", "two", "--out", "b", "--freeze", "body")
    before, after = (load_file(tmp_path / run / "model.safetensors") for run in "ab")
    np.testing.assert_array_equal(before["0.weight"], after["0.weight"])
    assert after["3.weight"].shape == (2, 400)
    assert command("run", "b/model.safetensors", "two/dog/0.png").stdout.split()[1] == "dog"


@pytest.mark.parametrize("ending", [", activation='sigmoid'", ""])
def test_two_classes_on_one_output(ending, make_data, command, tmp_path):
    write_folders(tmp_path / "two", *make_data(64, classes=2), ["dog", "bee"])
    net = f"Sequential([Conv2D(4, 3, activation='relu'), Flatten(), Dense(1{ending})])"
    command("train", net, "two", "--out", "run", "--batch-size", 8, "--lr", 0.01)
    result = json.loads(command("eval", "run/model.safetensors", "two", "--json").stdout)
    assert (result["classes"], result["confusion"]) == (["bee", "dog"], [[32, 0], [0, 32]])
    for picture, name in (("dog/0.png", "dog"), ("bee/1.png", "bee")):
        shown = command("run", "run/model.safetensors", f"two/{picture}").stdout.split()
        assert shown[1] == name
        assert float(shown[0][:-1]) + float(shown[2][:-1]) == pytest.approx(100, abs=0.11)
    make_data(30)
    assert "only two apart" in command("train", net, "data.npz", "--out", "b", status=1).stderr


def test_the_shipped_networks_are_found_anywhere(make_data, command):
    make_data(16, 8, 8)
    command("train", "nets/resnet.net", "data.npz", "--out", "run", "--epochs", 1)
    assert "1x2x8x16" in command("run", "nets/unet.net", "1x3x8x16", "-o", "y.npy").stderr


def test_branches_with_every_activation_and_norm_train(make_data, command, tmp_path):
    activations = (
        "ReLU ReLU6 LeakyReLU PReLU ELU SELU GELU SiLU Mish Sigmoid Tanh Hardsigmoid Hardswish "
        "Softplus Hardtanh"
    )
    layers = [f"{name}()" for name in activations.split()]
    layers += ["Softmax(1)", "LogSoftmax(1)", "BatchNorm2d()", "GroupNorm(2, 4)"]
    layers += ["InstanceNorm2d(4)", "LayerNorm([4, 6, 6])", "LocalResponseNorm(3)"]
    lines = ["x = Conv2d(4, 1)(x)"]
    for layer in layers:
        lines += ["y = Conv2d(4, 1)(x)", f"x = x + {layer}(y)"]
    lines += ["torch.cat([x, y], 1)", "Flatten()", "Linear(3)"]
    (tmp_path / "a.net").write_text("\n".join(lines))
    make_data(16, 6, 6)
    for run, rate in (("start", 0), ("trained", 0.001)):
        command("train", "a.net", "data.npz", "--out", run, "--epochs", 1, "--lr", rate)
    start, trained = (
        load_file(tmp_path / run / "model.safetensors") for run in ("start", "trained")
    )
    weights = [name for name in start if name.endswith("weight")]
    assert len(weights) > len(layers)
    assert all((start[name] != trained[name]).any() for name in weights)


def test_several_sigmoids_are_scored_by_what_goes_into_them(make_data, command):
    make_data(48)
    losses = []
    for run, ending in enumerate(["", "; Sigmoid()"]):
        net = "Conv2d(2, 3); Flatten(); Linear(3)" + ending
        said = command("train", net, "data.npz", "--out", run, "--batch-size", 8).stdout
        scored = command("eval", f"{run}/model.safetensors", "data.npz", "--json").stdout
        losses.append([float(line.split("loss ")[1].split(",")[0]) for line in said.splitlines()])
        losses[-1].append(json.loads(scored)["loss"])
    assert losses[1] == pytest.approx(losses[0], abs=2e-4)


def test_fine_tuning_survives_a_signal_amid_an_epoch(export, make_data, build, command, tmp_path):
    export()
    make_data(1024)
    flags = [*TRAIN, 4, "--freeze", "stem", "--resume", "--out"]
    assert "starts anew" in command(*flags, "whole").stderr
    line = [build / "transom", *map(str, flags), "broken"]
    with subprocess.Popen(line, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"epoch 1/4")
        process.send_signal(signal.SIGTERM)
    command(*flags, "broken")
    whole, broken = (tmp_path / run / "model.safetensors" for run in ("whole", "broken"))
    assert whole.read_bytes() == broken.read_bytes()
