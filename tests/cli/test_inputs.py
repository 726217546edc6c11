"""Every command makes the same of an input, and says what it changed."""

import re

import numpy as np
import pytest
from PIL import Image

SCORES = "(float[N,4] x) => (float[N,4] y)"
PRINTED = """Sequential(
  (0): AvgPool2d(kernel_size=2, stride=2, padding=0)
  (1): Flatten()
  (2): Linear(3, 2)
)"""


def softmax(values):
    return np.exp(values) / np.exp(values).sum()


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = Sigmoid(x)", lambda x: 1 / (1 + np.exp(-x))),
        ("s = Sigmoid(x) y = Flatten(s)", lambda x: 1 / (1 + np.exp(-x))),
        ("y = Softmax(x)", softmax),
        ("y = LogSoftmax(x)", softmax),
        ("e = Exp(x) s = ReduceSum(e) y = Div(e, s)", softmax),
        ("y = Relu(x)", softmax),
    ],
)
def test_probabilities_follow_from_the_last_layer(onnx_file, command, tmp_path, body, expected):
    # These logits could pass for probabilities.
    logits = np.float32([[0.625, 0.25, 0.125, 0]])
    np.save(tmp_path / "x.npy", logits)
    (tmp_path / "names").write_text("a\nb\nc\nd\n")
    text = command("run", onnx_file("m.onnx", SCORES, body), "x.npy", "--labels", "names").stdout
    shown = [float(line.split("%")[0]) for line in text.splitlines()]
    assert shown == pytest.approx(100 * expected(logits[0]), abs=0.051)


@pytest.mark.parametrize("what", ["Sequential(Flatten(), Linear(2))", "Linear(2)"])
def test_random_weights_name_no_class(command, tmp_path, what):
    (tmp_path / "names").write_text("benign\nmalignant\n")
    done = command("run", what, "1x4", "--labels", "names", status=1)
    assert "no weights" in done.stderr
    assert not done.stdout


@pytest.mark.parametrize("dtype", [np.uint8, np.int64])
def test_whole_numbers_are_no_input_for_a_float_model(onnx_file, command, tmp_path, dtype):
    np.save(tmp_path / "x.npy", np.ones((1, 4), dtype))
    for model in (onnx_file("m.onnx", SCORES, "y = Relu(x)"), "Sequential(ReLU(), Flatten())"):
        assert "astype('float32') / 255" in command("run", model, "x.npy", status=1).stderr


def test_a_networks_picture_is_clipped_and_a_stretch_is_told(onnx_file, command, tmp_path):
    levels = np.uint8([[0, 100, 150, 255]])
    Image.fromarray(levels).save(tmp_path / "in.png")
    ports = "(float[N,1,H,W] x) => (float[N,1,H,W] y)"
    model = onnx_file("m.onnx", ports, "y = Add(x, x)")
    assert "from 0 to 2 clipped" in command("run", model, "in.png", "-o", "out.png").stderr
    assert np.asarray(Image.open(tmp_path / "out.png")).tolist() == [[0, 200, 255, 255]]
    done = command("run", "F.conv2d(x, w)", "in.png", "--weights", "2.0", "-o", "out.png")
    assert "stretched so that 0 is black and 2 is white" in done.stderr
    assert np.asarray(Image.open(tmp_path / "out.png")).tolist() == levels.tolist()


@pytest.fixture
def model(put, command, tmp_path):
    put("data/a/1.png", shade=3)
    put("data/b/1.png", shade=20)
    (tmp_path / "a.net").write_text(PRINTED)
    command("train", "a.net", "data", "--out", "run", "--epochs", 1, "--mean", 0.4, "--std", 0.2)
    return "run/model.safetensors"


def test_explain_sees_what_run_sees(model, put, command, tmp_path):
    def page(*arguments):
        command("explain", *arguments, "--html", "page.html")
        return re.sub(r'"ms":[^,]+', "", (tmp_path / "page.html").read_text())

    put("large.png", shade=7, size=(8, 6))
    np.save(tmp_path / "x.npy", np.full((1, 3, 2, 2), (np.float32(70 / 255) - 0.4) / 0.2, "f"))
    assert page(model, "large.png") == page(model, "x.npy")
    flags = ["--resize", 2, "--mean", 0.4, "--std", 0.2]
    assert page("MaxPool2d(2)", "large.png", *flags) == page("MaxPool2d(2)", "x.npy")

    def flags_of(name):
        return set(
            re.findall(r"^ +(?:-\w, ?)?(--[\w-]+)", command(name, "--help").stdout, re.MULTILINE)
        )

    outputs = {"--output", "--save-indices", "--logdir", "--preview", "--device"}
    outputs |= {"--predictions", "--top", "--format", "--as", "--range", "--tile"}
    assert flags_of("run") - flags_of("explain") == outputs


def test_a_picture_is_not_squashed_in_silence(model, put, command):
    put("photos/a/large.png", size=(80, 60))
    put("photos/a/fitting.png")
    for arguments in (["run", "photos/a/large.png"], ["run", "photos"], ["eval", "photos"]):
        message = command(arguments[0], model, arguments[1]).stderr
        assert re.search("resized 1 picture to 2x2, .*from 60x80", message)
    assert "resized" not in command("run", model, "photos/a/fitting.png").stderr


def test_a_mean_for_pixels_up_to_255_is_refused(model, command):
    flags = ["--mean", "123.675,116.28,103.53", "--std", "58.395,57.12,57.375"]
    for arguments in (
        ["run", model, "data/a/1.png"],
        ["explain", model, "data"],
        ["eval", model, "data"],
        ["train", "a.net", "data", "--out", "other"],
    ):
        message = command(*arguments, *flags, status=1).stderr
        assert "--mean 0.485,0.456,0.406 and --std 0.229,0.224,0.225" in message


def test_every_command_tells_what_was_assumed(model, command):
    for arguments in (
        ["run", model, "data"],
        ["bench", model, "data", "--seconds", 0],
        ["explain", model, "data"],
        ["eval", model, "data"],
        ["export", model, "-o", "a.onnx"],
        ["train", model, "data", "--out", "other", "--epochs", 1],
    ):
        done = command(*arguments)
        assert "count_include_pad" in done.stdout + done.stderr, arguments


@pytest.mark.parametrize(
    "text", ["(None, 2, 4, 6)", "torch.Size([1, 2, 4, 6])", "TensorShape([None, 2, 4, 6])"]
)
def test_a_shape_as_a_framework_prints_it(command, text):
    assert "1x2x2x3 float32" in command("run", "AvgPool2d(2)", text, "-o", "y.npy").stderr


@pytest.mark.parametrize(
    ("text", "shape", "status"),
    [
        ("(-1,1,5,5)", "1x1x5x5", 0),
        ("(3, 8, 8)", "3x8x8", 0),
    ],
)
def test_pythons_spelling_of_a_shape(command, text, shape, status):
    assert (
        f"for a shape, write {shape}" in command("run", "MaxPool2d(1)", text, status=status).stderr
    )
