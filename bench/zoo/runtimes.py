"""The rivals, each held to float32, and the process that runs one of them on one model:

    python -m zoo.runtimes RIVAL MODEL.onnx INPUT.npy OUTPUT.npy THREADS

It saves its result and prints a line. Then it reads a number of seconds, runs that long, and prints
its shortest run and its peak memory, until its input ends.
"""

import math
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from layer_list import Floats
from timing import best_of_calls

# As many as `transom bench` makes, however long they take.
LEAST_RUNS = 3
# These have no batches, so each image counts as a run towards that number.
ONE_AT_A_TIME = ("ncnn", "LiteRT")

Run = Callable[[], Sequence[Any]]
"""Gives a result for each image."""


def onnx_runtime(model: Path, images: Floats, threads: int) -> Run:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # With its sizes known, it folds away the operators that compute shapes, as the others do.
    for name, size in zip(
        ("batch", "height", "width"), (len(images), *images.shape[-2:]), strict=True
    ):
        options.add_free_dimension_override_by_name(name, size)
    session = onnxruntime.InferenceSession(model, options)
    return lambda: session.run(None, {"x": images})[0]


def open_vino(model: Path, images: Floats, threads: int) -> Run:
    # OpenVINO would import its converter, which reports usage over the network.
    sys.modules.update({"openvino.tools.ovc": None})  # type: ignore[dict-item]
    import openvino

    core = openvino.Core()
    graph = core.read_model(model)
    graph.reshape(list(images.shape))
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
    }
    request = core.compile_model(graph, "CPU", settings).create_infer_request()
    return lambda: request.infer([images], share_inputs=True, share_outputs=True)[0]


def ncnn_net(model: Path, images: Floats, threads: int) -> Run:
    import ncnn

    net = ncnn.Net()
    net.opt.num_threads = threads
    net.opt.use_fp16_storage = net.opt.use_fp16_packed = net.opt.use_fp16_arithmetic = False
    net.opt.use_bf16_storage = False
    graph, weights = (str(model.with_suffix(f".ncnn.{kind}")) for kind in ("param", "bin"))
    if net.load_param(graph) or net.load_model(weights):
        raise SystemExit("it cannot load the converted model")
    pictures = [ncnn.Mat(image).clone() for image in images]

    def run_one(picture: Any) -> Any:
        extractor = net.create_extractor()
        extractor.input("in0", picture)
        status, result = extractor.extract("out0")
        if status:
            raise SystemExit("it cannot run the converted model")
        return result

    return lambda: [run_one(picture) for picture in pictures]


def lite_rt(model: Path, images: Floats, threads: int) -> Run:
    """With XNNPACK, its default. The model is converted for one image, with the channels last."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(model.with_suffix(".tflite")), num_threads=threads)
    interpreter.allocate_tensors()
    (source,), (sink,) = interpreter.get_input_details(), interpreter.get_output_details()
    pictures = np.ascontiguousarray(np.moveaxis(images, 1, -1))

    def run_one(picture: Floats) -> Any:
        interpreter.set_tensor(source["index"], picture[None])
        interpreter.invoke()
        return interpreter.get_tensor(sink["index"])[0]

    return lambda: [run_one(picture) for picture in pictures]


RIVALS = {"ONNX Runtime": onnx_runtime, "OpenVINO": open_vino, "ncnn": ncnn_net, "LiteRT": lite_rt}
PACKAGES = dict(zip(RIVALS, ("onnxruntime", "openvino", "ncnn", "ai-edge-litert"), strict=True))


def _resident_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def main() -> None:
    rival, model, source, sink, threads = sys.argv[1:]
    # Python and NumPy are no part of the runtime, and Transom's command has neither.
    python_bytes = _resident_bytes("VmRSS")
    images = np.load(source)
    least_runs = math.ceil(LEAST_RUNS / len(images)) if rival in ONE_AT_A_TIME else LEAST_RUNS
    run = RIVALS[rival](Path(model), images, int(threads))
    # A rival that keeps a copy in its own layout is not charged for both.
    del images
    # An image at a time, so that saving adds no copy of the batch to the peak.
    with open(sink, "wb") as file:
        for result in run():
            np.save(file, result)
    del result
    print("ready", flush=True)
    for line in sys.stdin:
        seconds = best_of_calls(run, float(line), least_runs)
        print(seconds, _resident_bytes("VmHWM") - python_bytes, flush=True)


if __name__ == "__main__":
    main()
