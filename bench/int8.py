"""Times quantised networks at batch 1, with each runtime's distance from the unfused graph."""

import argparse
import json
import os
import subprocess
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
from layer_list import Floats
from timing import race
from zoo.catalogue import HEADLINE
from zoo.contestants import Job, Rival, Transom
from zoo.export import onnx_file
from zoo.options import BUILD
from zoo.quantised import quantised_file

# How many times as fast as the faster rival each should be on AVX2.
TARGETS = {"unet": 1.5, "resnet18": 1.25, "resnet50": 1.0, "mobilenetv2": 0.9}
# Our distance may be this many times that of ONNX Runtime's exact mode.
DISTANCE_FACTOR = 1.5
RIVALS = ("ONNX Runtime", "OpenVINO")
# ONNX Runtime's workers take this long to stop spinning.
PAUSE_SECONDS = 0.1


def onnx_runtime_result(job: Job, *, fused: bool) -> Floats:
    """Each node by its definition, or fused into integer kernels that do not saturate."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job.threads
    options.log_severity_level = 3  # It warns of each constant that quantisation left unread.
    if fused:
        options.add_session_config_entry("session.x64quantprecision", "1")
    else:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(job.model, options)
    return np.asarray(session.run(None, {"x": np.load(job.images)})[0])


def measure(
    floats: Path, model: Path, options: argparse.Namespace
) -> tuple[dict[str, float], dict[str, float]]:
    """Milliseconds, and the root mean square of each one's error over the outputs' deviation."""
    with ExitStack() as processes:
        scratch = Path(processes.enter_context(tempfile.TemporaryDirectory()))
        job = Job(model, model.with_suffix(".npy"), 1, options.threads, scratch)
        contestants: dict[str, Transom | Rival] = {"Transom": Transom(options.command, job)}
        contestants |= {name: Rival(name, job, processes) for name in RIVALS}
        unfused = onnx_runtime_result(job, fused=False)
        results = {name: contestant.result() for name, contestant in contestants.items()}
        results["exact"] = onnx_runtime_result(job, fused=True)
        contestants["float32"] = Transom(options.command, replace(job, model=floats))
        seconds = race(contestants, options.rounds, PAUSE_SECONDS, options.seconds)
    return {name: 1e3 * time for name, time in seconds.items()}, {
        name: float(np.sqrt(np.mean((result - unfused) ** 2)) / unfused.std())
        for name, result in results.items()
    }


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--rows", nargs="+", choices=[network.name for network in HEADLINE], default=list(TARGETS))
    add("--rounds", type=int, default=3)
    add("--seconds", type=float, default=0.2, help="of each turn")
    add("--threads", type=int, help="by default Transom's own choice")
    add("--build", type=Path, default=BUILD / "release", help="the build of Transom to time")
    add("--models", type=Path, default=BUILD / "zoo", help="where the float models are kept")
    add("--quantised", type=Path, default=BUILD / "zoo/int8", help="and the quantised ones")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    onnxruntime.disable_telemetry_events()
    options.command = options.build.resolve() / "transom"
    info = json.loads(subprocess.check_output([options.command, "info", "--json"]))
    options.threads = options.threads or info["threads"]
    print(f"{info['instruction_set']}, {options.threads} threads. Times are in ms.", end=" ")
    print("In brackets is the distance from the unfused graph's outputs.")
    compared: tuple[str, ...] = RIVALS
    if info["instruction_set"] == "AVX2" != info["instruction_sets"][0]:
        os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
        compared = RIVALS[1:]
        print("ONNX Runtime cannot be held to AVX2, so the ratio is to OpenVINO alone.")
    else:
        # That would keep OpenVINO from the dot product that we use.
        os.environ.pop("ONEDNN_MAX_CPU_ISA", None)
    print(
        "\n| Network | Transom | ONNX Runtime | OpenVINO | Times as fast | Target on AVX2 "
        "| Our float32 | Times as fast | ONNX Runtime's exact mode |\n|---|" + "--:|" * 8
    )
    too_far = []
    for name in options.rows:
        network = next(network for network in HEADLINE if network.name == name)
        floats = onnx_file(network, options.models.resolve())
        model = quantised_file(network, floats, options.quantised.resolve())
        ms, distance = measure(floats, model, options)
        cells = [
            network.title,
            *(f"{ms[who]:.2f} ({distance[who]:.1%})" for who in ("Transom", *RIVALS)),
            f"{min(ms[rival] for rival in compared) / ms['Transom']:.2f}",
            f"{TARGETS.get(name, '')}",
            f"{ms['float32']:.2f}",
            f"{ms['float32'] / ms['Transom']:.2f}",
            f"({distance['exact']:.1%})",
        ]
        print("|", " | ".join(cells), "|", flush=True)
        if distance["Transom"] > DISTANCE_FACTOR * distance["exact"]:
            too_far.append(network.title)
    if too_far:
        print(f"\nOver {DISTANCE_FACTOR} times the exact mode's distance: {', '.join(too_far)}.")


if __name__ == "__main__":
    main()
