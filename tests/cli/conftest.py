import numpy as np
import onnx
import pytest
from PIL import Image


@pytest.fixture
def put(tmp_path):
    """Writes flat grey pictures, whose level is ten times `shade`, and the folders above them."""

    def put(*names, shade=0, size=(2, 2)):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            Image.new("RGB", size, (10 * shade,) * 3).save(tmp_path / name, "PNG")

    return put


@pytest.fixture
def onnx_file(tmp_path):
    def write(name, ports, body, **constants):
        model = onnx.parser.parse_model(
            f'<ir_version: 9, opset_import: ["" : 19]> model {ports} {{ {body} }}'
        )
        for key, array in constants.items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, key))
        onnx.save(model, tmp_path / name)
        return name

    return write


@pytest.fixture
def perfect(onnx_file):
    """A model without class names whose output `i` is the largest for `put`'s shade `i`."""

    def make(outputs):
        return onnx_file(
            "perfect.onnx",
            f"(float[N,3,H,W] x) => (float[N,{outputs}] y)",
            "m = ReduceMean(x, axes) f = Flatten(m) d = Sub(f, levels) a = Abs(d) y = Neg(a)",
            axes=np.array([1, 2, 3]),
            levels=np.arange(outputs, dtype=np.float32)[None] * 10 / 255,
        )

    return make
