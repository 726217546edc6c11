"""No command replaces a file that it reads, or a model by accident."""

import shlex
import shutil

import numpy as np
import onnx
import pytest

MODEL = "run/model.safetensors"
NET = "Sequential(Flatten(), Linear(2))"


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def sources(put, onnx_file, command, tmp_path):
    put("data/a/1.png", "data/b/1.png", "in.png")
    command("train", NET, "data", "--out", "run", "--epochs", 1)
    shutil.copy(tmp_path / MODEL, tmp_path / "copy")
    for name in ("x.npy", "y.2.npy", "w.npy"):
        np.save(tmp_path / name, np.ones((1, 1, 2, 2), np.float32))
    (tmp_path / "names.txt").write_text("a\nb\n")
    (tmp_path / "soft.npy").symlink_to("x.npy")
    (tmp_path / "hard.npy").hardlink_to(tmp_path / "x.npy")
    (tmp_path / "ahead.png").symlink_to("new.png")
    (tmp_path / "here").symlink_to(".")
    ports = "(float[1,1,2,2] a, float[1,1,2,2] b) => (float[1,1,2,2] y, float[1,1,2,2] z)"
    onnx_file("two.onnx", ports, "y = Add(a, b) z = Add(a, w)", w=np.ones((1, 1, 2, 2), "f"))
    external = {"save_as_external_data": True, "location": "weights.txt", "size_threshold": 0}
    onnx.save(onnx.load(tmp_path / "two.onnx"), tmp_path / "two.onnx", **external)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run ReLU() x.npy -o x.npy", "would overwrite x.npy"),
        ("run ReLU() x.npy -o soft.npy", "would overwrite x.npy"),
        ("run ReLU() soft.npy -o here/data/../x.npy", "would overwrite soft.npy"),
        ("run ReLU() x.npy -o hard.npy", "would overwrite x.npy"),
        ("run ReLU() - -o x.npy", "would overwrite /dev/stdin"),
        ("run F.conv2d(x,w) x.npy --weights w.npy -o w.npy", "would overwrite w.npy"),
        ("run MaxPool2d(2,return_indices=True) x.npy --save-indices x.npy", "would overwrite"),
        (f"run {MODEL} in.png --labels names.txt -o names.txt", "would overwrite names.txt"),
        ("run ReLU() in.png --preview in.png", "would overwrite in.png"),
        ("run ReLU() data --batch-size 1 --batches 1 -o data/b/1.png", "would overwrite"),
        ("run two.onnx y.2.npy --input b=x.npy -o y.npy", "would overwrite y.2.npy"),
        ("run two.onnx w.npy --input b=x.npy -o x.npy", "would overwrite x.npy"),
        ("run two.onnx w.npy --input b=x.npy -o weights.txt", "would overwrite"),
        ("run ReLU() in.png -o new.png --preview ahead.png", "two outputs"),
        ("explain F.conv2d(x,w,b) 4x4 --weights 1 --bias w.npy --html w.npy", "w.npy"),
        ("explain ReLU() 4x4 --html copy", "holds a model's weights"),
        ("explain ReLU() 4x4 --html two.onnx", "must end in .html"),
        (f"export {MODEL} -o model.pt", "must end in .onnx"),
        (f"export {MODEL} -o copy", "holds a model's weights"),
        (f"train {MODEL} data --out here/run --overwrite", f"would overwrite {MODEL}"),
        (f"train '{NET}' data --weights {MODEL} --out run --overwrite", "would overwrite"),
    ],
)
def test_it_is_refused(command, tmp_path, line, cause):
    before = files_in(tmp_path)
    with open(tmp_path / "x.npy") as source:
        assert cause in command(*shlex.split(line), status=1, stdin=source).stderr
    assert files_in(tmp_path) == before


def test_an_earlier_result_is_replaced(command):
    for _ in range(2):
        command("run", "ReLU()", "data", "-o", "data/out.npy")
        command("export", MODEL, "-o", "model.ONNX")
