"""Times whole networks in Transom, ONNX Runtime, OpenVINO and ncnn, after checking the results."""

# ruff: noqa: E402
import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import warnings
from abc import ABC, abstractmethod
from functools import partial
from pathlib import Path

# As in layers.py: ncnn's idle workers must leave the cores to the next library.
os.environ["KMP_BLOCKTIME"] = "3"
os.environ["OPENBLAS_NUM_THREADS"] = "1"
# OpenVINO would import its converter, which reports usage over the network.
sys.modules.update({"openvino.tools.ovc": None})  # type: ignore[dict-item]

import ncnn
import numpy as np
import onnxruntime
import openvino
from layer_list import Floats
from onnx_models import SIDE, onnx_model
from timing import best_of_calls, race

BUILD = Path(__file__).parents[1] / "build"
COMMAND = BUILD / "release/transom"
THREADS: int = json.loads(subprocess.check_output([COMMAND, "info", "--json"]))["threads"]
TARGETS = {"VGG-16": 1.8, "U-Net": 1.8, "ResNet-18": 1.6, "ResNet-50": 1.25, "MobileNet v2": 1.0}
RIVALS = ("ONNX Runtime", "OpenVINO", "ncnn")
# A network needs longer than a layer to settle, and ONNX Runtime's workers longer to stop spinning.
TURNS_AT_ONCE = 10
PAUSE_SECONDS = 0.1


def exported(name: str, folder: Path) -> Path:
    """The model as ONNX with a free batch size, and as ncnn's own converter writes it."""
    path = onnx_model(name, folder)
    if path.with_suffix(".ncnn.bin").exists():
        return path
    import pnnx
    import torch
    from architectures import ARCHITECTURES, with_random_weights

    model, example = with_random_weights(ARCHITECTURES[name]), torch.zeros(1, 3, SIDE, SIDE)
    with warnings.catch_warnings(), tempfile.TemporaryDirectory() as scratch:
        warnings.simplefilter("ignore")
        torch.jit.trace(model, example).save(Path(scratch, "model.pt"))
        files = [f"ncnn{kind}={path.with_suffix('.ncnn.' + kind)}" for kind in ("param", "bin")]
        line = [pnnx.EXEC_PATH, "model.pt", f"inputshape=[1,3,{SIDE},{SIDE}]", "fp16=0", *files]
        subprocess.run(line, cwd=scratch, check=True, capture_output=True)
    return path


class Rival(ABC):
    @abstractmethod
    def result(self) -> Floats: ...

    def best_seconds(self, budget: float) -> float:
        return best_of_calls(self.result, budget * TURNS_AT_ONCE)


class OnnxRuntime(Rival):
    def __init__(self, model: Path, images: Floats) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREADS
        self._run = partial(onnxruntime.InferenceSession(model, options).run, None, {"x": images})

    def result(self) -> Floats:
        return np.asarray(self._run()[0])


class OpenVino(Rival):
    def __init__(self, model: Path, images: Floats) -> None:
        core = openvino.Core()
        graph = core.read_model(model)
        graph.reshape(list(images.shape))
        settings = {
            "INFERENCE_PRECISION_HINT": "f32",
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": THREADS,
            "ENABLE_HYPER_THREADING": True,
        }
        request = core.compile_model(graph, "CPU", settings).create_infer_request()
        self._run = partial(request.infer, [images], share_inputs=True, share_outputs=True)

    def result(self) -> Floats:
        return np.asarray(self._run()[0])


class Ncnn(Rival):
    """It has no batches, and takes one image after another."""

    def __init__(self, model: Path, images: Floats) -> None:
        self._net = ncnn.Net()
        options = self._net.opt
        options.num_threads = THREADS
        options.use_fp16_storage = options.use_fp16_packed = options.use_fp16_arithmetic = False
        options.use_bf16_storage = False
        self._net.load_param(str(model.with_suffix(".ncnn.param")))
        self._net.load_model(str(model.with_suffix(".ncnn.bin")))
        self._images = [ncnn.Mat(image).clone() for image in images]

    def result(self) -> Floats:
        results = []
        for image in self._images:
            extractor = self._net.create_extractor()
            extractor.input("in0", image)
            results.append(np.array(extractor.extract("out0")[1]))
        return np.stack(results)


class Transom:
    """The command, which times its own runs: from an NCHW array to the result, as the rivals do."""

    def __init__(self, model: Path, images: Floats, scratch: Path) -> None:
        np.save(scratch / "images.npy", images)
        self._operands = [model, scratch / "images.npy"]
        self._output = scratch / "result.npy"

    def result(self) -> Floats:
        line = [COMMAND, "run", *self._operands, "-o", self._output]
        subprocess.run(line, check=True, capture_output=True)
        return np.asarray(np.load(self._output))

    def best_seconds(self, budget: float) -> float:
        flags = ["--json", "--seconds", str(budget * TURNS_AT_ONCE)]
        report = subprocess.check_output([COMMAND, "bench", *self._operands, *flags])
        return float(json.loads(report)["best_ms"]) / 1e3


class Process:
    def __init__(self, *line: str | Path) -> None:
        self._run = partial(subprocess.run, line, check=True, capture_output=True)

    def best_seconds(self, budget: float) -> float:
        return best_of_calls(self._run, budget)


def measure(model: Path, batch: int, rounds: int, scratch: Path) -> dict[str, float]:
    images = np.random.default_rng(0).uniform(-1, 1, (batch, 3, SIDE, SIDE)).astype(np.float32)
    libraries: dict[str, Transom | Rival] = {
        "Transom": Transom(model, images, scratch),
        "ONNX Runtime": OnnxRuntime(model, images),
        "OpenVINO": OpenVino(model, images),
        "ncnn": Ncnn(model, images),
    }
    expected = libraries["ONNX Runtime"].result()
    for name, library in libraries.items():
        error = np.abs(library.result() - expected).max() / np.abs(expected).max()
        # ncnn's larger Winograd tiles are less accurate than we promise to be.
        if not error <= (1e-3 if name == "ncnn" else 1e-4):
            raise SystemExit(f"{model.name}: {name} is off by {error:.1e} of the largest output")
    return race(libraries, rounds, PAUSE_SECONDS)


def print_start_up(model: Path, rounds: int, scratch: Path) -> None:
    np.save(image := scratch / "image.npy", np.ones((1, 3, SIDE, SIDE), np.float32))
    script = (
        "import sys, numpy, onnxruntime as ort\n"
        "session = ort.InferenceSession(sys.argv[1])\n"
        "print(session.run(None, {'x': numpy.load(sys.argv[2])})[0].argmax())"
    )
    ours = Process(COMMAND, "run", model, image)
    theirs = Process(sys.executable, "-c", script, model, image)
    times = race({"ours": ours, "theirs": theirs}, rounds)
    print(
        f"\nResNet-18 from process start to answer: {times['ours'] * 1e3:.0f} ms, against "
        f"{times['theirs'] * 1e3:.0f} ms for Python with ONNX Runtime (target: under half)."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="?", default="", help="a pattern for the networks' names")
    parser.add_argument("--batches", type=int, nargs="*", default=[1, 16])
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--models", type=Path, default=BUILD / "models", help="where they are kept")
    arguments = parser.parse_args()
    names = [name for name in TARGETS if re.search(arguments.rows, name, re.IGNORECASE)]
    models = {name: exported(name, arguments.models.resolve()) for name in names}

    print(f"float32, {SIDE}x{SIDE}, {THREADS} threads. Ratios are the rival's time over ours.\n")
    print("| network | batch | ms | target |", " | ".join(RIVALS), "|\n" + "| --- " * 7 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for batch in arguments.batches:
            for name, model in models.items():
                times = measure(model, batch, arguments.rounds, Path(scratch))
                cells = [name, batch, f"{times['Transom'] * 1e3:.2f}"]
                cells.append(f"{TARGETS[name]}x" if batch == 1 else "")
                cells += [f"{times[rival] / times['Transom']:.2f}x" for rival in RIVALS]
                print("|", " | ".join(map(str, cells)), "|", flush=True)
        if "ResNet-18" in models:
            print_start_up(models["ResNet-18"], arguments.rounds, Path(scratch))


if __name__ == "__main__":
    main()
