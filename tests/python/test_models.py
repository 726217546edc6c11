"""What a loaded model tells, and how it is loaded, copied and cut."""

import copy
import json
import os
import pickle

import pytest
from numpy.testing import assert_array_equal

import transom

NET = "Conv2d(3, 4, (3, 2), bias=False)\nReLU()\nMaxPool2d(2)\n"
CARD = {"channels": 3, "mean": [0.5], "std": [0.25], "classes": ["cat", "dög"]}


@pytest.fixture
def block(tmp_path, weight):
    pytest.importorskip("onnx.parser")  # "onnx" alone would find the folder tests/onnx.
    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model("""
    <ir_version: 9, opset_import: ["" : 19]>
    block (float[N,3,?,W] image) => (float[N,48] flat, bool[N,48] positive) {
        sums = Conv(image, w)
        pooled = MaxPool<kernel_shape=[2,2], strides=[2,2]>(sums)
        shape = Constant<value_ints=[0, 48]>()
        flat = Reshape(pooled, shape)
        zero = Constant<value_float=0.0>()
        positive = Greater(flat, zero)
    }""")
    model.graph.node[1].name = "pool"
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    onnx.helper.set_model_props(model, {"stride": "32", "transom.card": json.dumps(CARD)})
    onnx.save(model, tmp_path / "block.onnx")
    return tmp_path / "block.onnx"


def test_ports_metadata_and_card(block):
    model = transom.load(block)
    assert model.inputs == (("image", ("N", 3, None, "W"), "float32"),)
    assert model.outputs == (("flat", ("N", 48), "float32"), ("positive", ("N", 48), "bool"))
    assert model.metadata["stride"] == "32"
    assert model.card == transom.Card(None, 3, (0.5,), (0.25,), ("cat", "dög"))
    assert "image: float32[N, 3, ?, W]" in repr(model)
    plain = transom.load(NET.encode())
    assert (plain.inputs[0].shape, plain.metadata, plain.card.class_names) == (None, {}, ())


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_content_loads_as_its_file_does(block, images, kind):
    assert_array_equal(
        transom.load(kind(block.read_bytes()))(images)[0], transom.load(block)(images)[0]
    )


def test_bytes_may_still_be_a_path(block):
    assert transom.load(os.fsencode(block)).input_names == ("image",)


def test_content_cannot_name_other_files(block, monkeypatch):
    import onnx

    onnx.save(onnx.load(block), block, save_as_external_data=True, size_threshold=0, location="w")
    monkeypatch.chdir(block.parent)
    with pytest.raises(ValueError, match="must be loaded from its path"):
        transom.load(block.read_bytes())


@pytest.mark.parametrize("missing", ["model.onnx", "weights.npz", "weights.safetensors"])
def test_a_missing_file(tmp_path, missing):
    path = tmp_path / missing
    with pytest.raises(FileNotFoundError) as caught:
        transom.load(path) if missing == "model.onnx" else transom.load(NET.encode(), path)
    assert os.fspath(caught.value.filename) == str(path)


def test_a_pickle_needs_no_file(block, images):
    model = transom.load(block)
    block.unlink()
    for original in (model, model.stop_at("sums", "positive")):
        again = pickle.loads(pickle.dumps(original))
        for name in ("inputs", "outputs", "metadata", "card"):
            assert getattr(again, name) == getattr(original, name)
        for result, expected in zip(again(images), original(images), strict=True):
            assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize(
    "text",
    [NET, "Conv2D(4, 3, kernel_initializer='he_uniform', bias_initializer=Constant(2))\nReLU()"],
)
def test_a_pickle_keeps_weights_and_seed(text, images):
    seeded = transom.load(text.encode(), seed=5, exact=True, threads=1)
    weights = {name: value + 1 for name, value in seeded.state_dict(images.shape).items()}
    for model in (seeded, transom.load(text.encode(), weights), seeded.stop_at("0")):
        assert_array_equal(pickle.loads(pickle.dumps(model))(images), model(images), strict=True)
        assert_array_equal(copy.deepcopy(model)(images), model(images), strict=True)


def test_an_onnx_model_stops_at_values_and_layers(block, images, weight):
    model = transom.load(block).stop_at("pool", "sums")
    assert model.output_names == ("pool", "sums")
    # The reshaping that is cut off takes one size only.
    pooled, sums = model(images[..., :7])
    assert_array_equal(sums, transom.torch.conv2d(images[..., :7], weight))
    assert_array_equal(pooled, transom.torch.max_pool2d(sums, 2))
    with pytest.raises(ValueError, match="no layer or value 'relu'.*pool"):
        transom.load(block).stop_at("relu")


def test_a_net_stops_at_a_layer(images, weight):
    model = transom.load(NET.encode(), {"0.weight": weight})
    assert_array_equal(model.stop_at("0")(images), transom.torch.conv2d(images, weight))
    assert model(images).shape == (2, 4, 3, 4)
