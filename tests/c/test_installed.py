"""Programs that only run models, built against the installed tree as a user builds them."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image
from torchvision import transforms

ROOT = Path(__file__).parents[2]
PACKAGES = ["PNG", "JPEG", "TIFF", "GIF", "ZLIB", "LibArchive", "PkgConfig", "CURL", "OpenSSL"]
WITHOUT_FORMATS = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in [*PACKAGES, "CLI11"]]
RUNNERS_LIBRARIES = r"lib(fmt|hwy|stdc\+\+|gcc_s|m|c)\.so.*|ld-linux.*"
RANDOM = np.random.default_rng(0)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def dynamic_entries(file, kind):
    return re.findall(rf"\({kind}\).*\[(.*)\]", run("readelf", "--dynamic", file))


def onnx_runtimes_answer(model, input):
    return onnxruntime.InferenceSession(model).run(None, {"image": input})[0]


@pytest.fixture(scope="module")
def prefix(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", build, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def pkg_config(prefix):
    env = os.environ | {"PKG_CONFIG_PATH": str(next(prefix.rglob("pkgconfig")))}
    return lambda *flags: run("pkg-config", *flags, "transom", env=env).split()


@pytest.fixture(scope="module")
def library(pkg_config):
    return Path(*pkg_config("--variable=libdir"), "libtransom.so.0")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 19]>
        classifier (float[N,3,56,56] image) => (float[N,10] scores) {
            maps = Conv<strides=[4,4]>(image, filters)
            active = Relu(maps)
            features = Flatten(active)
            scores = MatMul(features, dense)
        }""")
    for name, shape in {"filters": (8, 3, 4, 4), "dense": (8 * 14 * 14, 10)}.items():
        values = RANDOM.normal(0, 0.1, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    path = tmp_path_factory.mktemp("model") / "model.onnx"
    onnx.save(model, path)
    return path


@pytest.fixture
def check_on_arrays(model, tmp_path):
    def check(*program):
        input = RANDOM.normal(size=(2, 3, 56, 56)).astype(np.float32)
        np.save(tmp_path / "in.npy", input)
        run(*program, model, tmp_path / "in.npy", tmp_path / "out.npy")
        expected = onnx_runtimes_answer(model, input)
        found = np.load(tmp_path / "out.npy")
        np.testing.assert_allclose(found, expected, atol=2e-5 * abs(expected).max())

    return check


@pytest.fixture(scope="module")
def runner(prefix, tmp_path_factory):
    """examples/run_model.cpp, built as if no picture or archive library were installed."""
    folder = tmp_path_factory.mktemp("runner")
    found = f"-DCMAKE_PREFIX_PATH={prefix}"
    run("cmake", "-S", ROOT / "examples", "-B", folder, "-GNinja", found, *WITHOUT_FORMATS)
    run("cmake", "--build", folder, "--target", "transom_run_model")
    return folder / "transom_run_model"


def test_the_c_example(pkg_config, library, model, tmp_path):
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    flags = [*pkg_config("--cflags", "--libs"), f"-Wl,-rpath,{library.parent}"]
    run("cc", *strict, ROOT / "examples/classify.c", *flags, "-o", tmp_path / "classify")
    picture = Image.fromarray(RANDOM.integers(0, 256, (128, 200, 3), np.uint8))
    picture.save(tmp_path / "photo.ppm")
    printed = run(tmp_path / "classify", model, tmp_path / "photo.ppm")

    cropped = transforms.CenterCrop(56)(transforms.Resize(64)(picture))
    normalise = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    expected = onnx_runtimes_answer(model, normalise(transforms.ToTensor()(cropped))[None].numpy())
    assert printed.startswith("input image: -1 3 56 56\noutput scores: -1 10\n")
    classes, scores = zip(*re.findall(r"class (\d+): (\S+)", printed), strict=True)
    assert list(map(int, classes)) == list(np.argsort(-expected[0])[:5])
    np.testing.assert_allclose(list(map(float, scores)), -np.sort(-expected[0])[:5], atol=1e-4)


def test_the_ctypes_example(library, check_on_arrays):
    check_on_arrays(sys.executable, ROOT / "examples/run_with_ctypes.py", library)


def test_the_library_exports_the_header_and_no_more(library, pkg_config, prefix):
    header = (prefix / "include/transom/transom.h").read_text()
    exported = re.findall(r" [^A] (\w+)", run("nm", "--dynamic", "--defined-only", library))
    assert sorted(exported) == sorted(re.findall(r"(transom_\w+)\(", header))
    assert dynamic_entries(library, "SONAME") == ["libtransom.so.0"]
    ask = (
        "import ctypes, sys; version = ctypes.CDLL(sys.argv[1]).transom_version; "
        "version.restype = ctypes.c_char_p; print(version().decode())"
    )
    assert run(sys.executable, "-c", ask, library).split() == pkg_config("--modversion")


def test_a_runner_needs_no_picture_or_archive_library(runner, library, check_on_arrays):
    check_on_arrays(runner)
    needed = dynamic_entries(runner, "NEEDED") + dynamic_entries(library, "NEEDED")
    assert [name for name in needed if not re.fullmatch(RUNNERS_LIBRARIES, name)] == []


def test_a_stripped_runner_is_under_5_mib(runner, library, tmp_path):
    for file in (runner, library):
        run("strip", file, "-o", tmp_path / "stripped")
        assert (tmp_path / "stripped").stat().st_size < 5 << 20


def test_transom_itself_builds_without_those_libraries(build, tmp_path):
    """It links the objects of the whole build, as compiling them again would take minutes."""
    run("cmake", "-S", ROOT, "--preset", "runner", "-B", tmp_path, *WITHOUT_FORMATS)
    commands = json.loads((tmp_path / "compile_commands.json").read_text())
    objects = [
        build / Path(entry["directory"]).relative_to(tmp_path) / output
        for entry in commands
        for output in re.findall(r" -o (\S+)", entry["command"])
        if "examples/" not in output
    ]
    libraries = run("pkg-config", "--libs", "fmt", "libhwy").split()
    run("c++", "-shared", "-Wl,--no-undefined", *objects, *libraries, "-o", tmp_path / "all.so")
