"""`load` and `explain`."""

import html
import pickle
import re
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import transom
import transom.torch as T


@pytest.fixture
def net(tmp_path):
    path = tmp_path / "small.net"
    path.write_text("Conv2d(3, 4, (3, 2), bias=False)\nReLU()\nMaxPool2d(2)\n")
    return path


def test_a_model_runs_a_copy_of_its_weights(net, images, weight):
    expected = T.max_pool2d(np.maximum(T.conv2d(images, weight), 0), 2)
    np.savez(net.with_suffix(".npz"), **{"0.weight": weight})
    models = [transom.load(net, {"0.weight": weight}), transom.load(net, net.with_suffix(".npz"))]
    for model in models:
        assert_array_equal(model.state_dict(images.shape)["0.weight"], weight)
    weight[...] = 0
    for model in models:
        assert_array_equal(model(images), expected, strict=True)
        assert model.output_shape(images.shape) == expected.shape


def test_without_weights_a_seed_decides(net, images):
    assert_array_equal(transom.load(str(net))(images), transom.load(net, seed=0)(images))
    assert not np.array_equal(transom.load(net)(images), transom.load(net, seed=1)(images))


def test_a_model_that_changes_nothing_still_returns_memory_of_its_own(tmp_path, images):
    (tmp_path / "same.net").write_text("Dropout(0.5)\nFlatten()\n")
    result = transom.load(tmp_path / "same.net")(images)
    assert_array_equal(result, images.reshape(2, -1))
    assert not np.shares_memory(result, images)


def test_a_model_takes_pytorchs_state_dict(net, images):
    torch = pytest.importorskip("torch")
    nn = torch.nn
    theirs = nn.Sequential(nn.Conv2d(3, 4, (3, 2), bias=False), nn.ReLU(), nn.MaxPool2d(2))
    x = torch.from_numpy(images)
    torch.testing.assert_close(transom.load(net, theirs.state_dict())(x), theirs(x))


def test_an_onnx_model_takes_several_inputs_and_plans_again_for_a_new_setting(tmp_path):
    # Without the package, "onnx" alone would find the folder tests/onnx.
    pytest.importorskip("onnx.parser")
    onnx = pytest.importorskip("onnx")
    text = """<ir_version: 9, opset_import: ["" : 19]>
        two (float[N] a, float[N] b, int64[2] shape) => (float[N] sum, float[R,C] matrix) {
            sum = Add(a, b) matrix = Reshape(a, shape)
        }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "two.onnx")
    model = transom.load(tmp_path / "two.onnx")
    assert (model.input_names, model.output_names) == (("a", "b", "shape"), ("sum", "matrix"))
    a, b, shape = np.arange(6, dtype=np.float32), np.ones(6, np.float32), np.array([2, 3])
    for total, matrix in (model(a, b, shape), model(a, shape=shape, b=b)):
        assert_array_equal(total, a + b)
        assert_array_equal(matrix, a.reshape(2, 3))
    shape[:] = 6, 1
    assert model({"shape": shape, "b": b, "a": a})[1].shape == (6, 1)
    with pytest.raises(TypeError, match="takes the inputs"):
        model(a, b)
    with pytest.raises(ValueError, match="6 and 5 do not broadcast"):
        model(a, b[1:], shape)


def test_bad_files_are_named(net):
    with pytest.raises(ValueError, match=net.name):
        transom.load(net, net)
    with pytest.raises(FileNotFoundError, match="absent.net"):
        transom.load(net.parent / "absent.net")


def test_explain_takes_shapes_and_values():
    call = "MaxPool2d(3, ceil_mode=True)"
    by_shape = transom.explain(call, (1, 1, 5, 5))
    assert isinstance(by_shape, str) and "1x1x2x2" in by_shape
    assert by_shape == transom.explain(call, "1x1x5x5") == pickle.loads(pickle.dumps(by_shape))
    assert "4321" in transom.explain(call, [[4321] * 3] * 3)
    assert "1x8x3x3" in transom.explain("F.conv2d(x, w)", np.ones((1, 2, 5, 5)), (8, 2, 3, 3))
    assert by_shape.figures()
    with pytest.raises(ValueError, match="MaxPool2d"):
        transom.explain("MaxPol2d(3)", (1, 1, 5, 5))


def test_explain_finds_a_models_shape_and_names_its_classes(net):
    layers = "keras.Input((4, 5, 2))\nGlobalAveragePooling2D()"
    assert transom.explain(layers).figures()["input_shape"] == [1, 4, 5, 2]
    x = np.ones((1, 4, 5, 2), np.float32) * np.float32([1, 3])
    assert "88.1%  bee" in transom.explain(layers, x, labels=["ant", "bee"])
    with pytest.raises(TypeError, match="does not know its input"):
        transom.explain(net)


def test_a_notebook_gets_the_whole_page_in_a_frame(net):
    explanation = transom.explain(net, (1, 3, 8, 8))
    frame = re.fullmatch(r'<iframe srcdoc="([^"<>]*)"[^<>]*></iframe>', explanation._repr_html_())
    assert html.unescape(frame[1]) == explanation.html()
    assert "ReLU" in explanation.html()


def test_whole_numbers_are_not_taken_for_a_float_input(net):
    with pytest.raises(TypeError, match=r"must be float32, but is uint8.*astype"):
        transom.load(net)(np.zeros((1, 3, 8, 8), np.uint8))


def test_pictures_are_prepared_as_the_command_does(net):
    pixels = np.arange(8 * 9 * 3, dtype=np.uint8).reshape(8, 9, 3)
    np.testing.assert_allclose(
        transom.load(net).prepare(pixels), pixels.transpose(2, 0, 1)[None] / 255, 1e-6
    )


@pytest.mark.parametrize(
    "content", ["\x08\x09\0" * 100_000, "ReLU()\n" * 9000], ids=["binary", "text"]
)
def test_a_files_content_as_a_string_gets_a_short_message(content):
    with pytest.raises(ValueError, match="is no path") as caught:
        transom.load(content)
    assert len(str(caught.value)) < 250


def test_what_was_assumed_is_told(tmp_path):
    (tmp_path / "printed.net").write_text("Sequential(\n(0): AvgPool2d(kernel_size=2, stride=2)\n)")
    with pytest.warns(UserWarning, match="ceil_mode=False"):
        transom.load(tmp_path / "printed.net")


def test_a_models_threads_are_its_own(net, images):
    usual = transom.get_num_threads()
    assert_array_equal(transom.load(net, threads=1)(images), transom.load(net, threads=5)(images))
    assert transom.get_num_threads() == usual
    with pytest.raises(ValueError, match="threads"):
        transom.load(net, threads=0)


def test_ctrl_c_ends_a_call_between_layers(tmp_path):
    # Whole, it takes minutes. The timer counts the time that the process computes.
    (tmp_path / "long.net").write_text("Conv2d(32, 9, padding=4)\nTanh()\n" * 500)
    model = transom.load(tmp_path / "long.net")
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 1)
    start = time.process_time()
    try:
        with pytest.raises(KeyboardInterrupt):
            model(np.ones((1, 32, 384, 384), np.float32))
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    assert time.process_time() - start < 30
    assert model(np.ones((1, 32, 1, 1), np.float32)).shape == (1, 32, 1, 1)


def test_a_checkpoint_is_explained_with_its_own_weights():
    path = Path(__file__).parents[1] / "train/version1.safetensors"
    model, x = transom.load(path), np.ones((1, 1, 4, 6), np.float32)
    odds = np.exp(model(x)[0])
    for what in (path, model):
        likeliest = transom.explain(what, x).figures()["prediction"][0]
        assert likeliest["probability"] == pytest.approx(odds.max() / odds.sum())
