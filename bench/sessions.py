"""`transom.InferenceSession` and the plug-in, against plain ONNX Runtime."""

import argparse
import json
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from zoo import catalogue, pictures

import transom

MODELS = Path(__file__).parents[1] / "build/models"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
# Sentences of up to five seconds, in the phonemes that the voice takes.
SENTENCES = (
    "ðə tɹˈeɪn lˈiːvz æt nˈuːn.",
    "plˈiːz klˈoʊz ðə wˈɪndoʊ bᵻfˌoːɹ juː ɡˈoʊ ˈaʊt.",
    "təmˈɑːɹoʊ wɪl biː klˈaʊdi, wɪð lˈaɪt ɹˈeɪn ɪnðɪ ˌæftɚnˈuːn ænd ɐ kˈoʊld nˈaɪt.",
)
YOLO = next(network for network in catalogue.HEADLINE if network.name == "yolov8n")
# About as many boxes as a trained detector proposes for a street, before they are suppressed.
CANDIDATES = 200
# Every result must be this close to plain ONNX Runtime's, as a share of its largest value. The
# voice magnifies rounding: ONNX Runtime with and without its optimisations differs by 4e-4.
TOLERANCE = 3e-3

Feeds = list[dict[str, Any]]


def piper(_: Path) -> tuple[Path, Feeds]:
    """Without noise, so that runs can be compared. The work is the same."""
    model, settings = (
        hf_hub_download("rhasspy/piper-voices", VOICE + end) for end in ("", ".json")
    )
    ids = json.loads(Path(settings).read_text())["phoneme_id_map"]
    feeds = []
    for sentence in SENTENCES:
        line = [n for letter in f"^{sentence}" for n in ids[letter] + ids["_"]] + ids["$"]
        scales = np.array([0, 1, 0], np.float32)
        feeds.append(
            {"input": np.array([line]), "input_lengths": np.array([len(line)]), "scales": scales}
        )
    return Path(model), feeds


def minilm(_: Path) -> tuple[Path, Feeds]:
    lines = [np.random.default_rng(0).integers(1000, 20000, (1, count)) for count in (16, 128)]
    feeds = [
        {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        for ids in lines
    ]
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")), feeds


def yolo(folder: Path, suppresses: bool = False) -> tuple[Path, Feeds]:
    """With seeded weights, as in the network benchmark, and Ultralytics' own suppression."""
    path = folder / ("yolov8n_with_nms.onnx" if suppresses else "yolov8n_without_nms.onnx")
    image = pictures.inputs(YOLO, 1)
    if not path.exists():
        import torch
        from zoo.models import build

        model: Any = build(YOLO)
        example = torch.from_numpy(image)
        if suppresses:
            import torchvision  # noqa: F401 (it cannot be imported while a model is traced)
            from ultralytics.engine.exporter import NMSModel

            with torch.no_grad():
                scores = model(example)[0, 4:].amax(0).topk(CANDIDATES + 1).values
            settings = {"conf": scores[-2:].mean().item(), "iou": 0.7, "max_det": 300, "batch": 1}
            model.task = "detect"
            model = NMSModel(
                model, SimpleNamespace(format="onnx", dynamic=False, agnostic_nms=False, **settings)
            ).eval()
        folder.mkdir(parents=True, exist_ok=True)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.onnx.export(model, (example,), path, input_names=["images"], dynamo=False)
    return path, [{"images": image}]


def plugged_in(path: Path, options: Any) -> Any:
    threads = {"threads": options.intra_op_num_threads}
    return onnxruntime.InferenceSession(path, options, [(transom.provider.register(), threads)])


def difference(results: list[Any], expected: list[Any]) -> float:
    return max(
        float(np.abs(result - wanted).max() / np.abs(wanted).max())
        for result, wanted in zip(results, expected, strict=True)
    )


def race(sessions: list[Any], feeds: Feeds, rounds: int, pause: float) -> list[float]:
    """For each session, the sum of its shortest times. Each call has other sizes than the last."""
    best = np.full((len(sessions), len(feeds)), np.inf)
    for _ in range(rounds):
        for row, session in zip(best, sessions, strict=True):
            time.sleep(pause)
            # The first call warms the caches and wakes the threads.
            for index in range(-1, len(feeds)):
                start = time.perf_counter()
                session.run(None, feeds[index])
                row[index] = min(row[index], time.perf_counter() - start)
    return list(best.sum(axis=1))


Opener = Callable[[Path, Any], Any]
PLAIN: Opener = onnxruntime.InferenceSession
OURS: Opener = transom.InferenceSession
# The title, the model, what it is compared with, what is measured, and the target.
CASES: dict[str, tuple[str, Callable[[Path], tuple[Path, Feeds]], Opener, Opener, float]] = {
    "piper": ("piper's ljspeech voice, three sentences", piper, PLAIN, OURS, 1.5),
    "yolo": ("YOLOv8n with its suppression", lambda to: yolo(to, True), PLAIN, OURS, 1.3),
    "minilm": ("all-MiniLM-L6-v2, 16 and 128 tokens", minilm, PLAIN, OURS, 0.97),
    "native": ("YOLOv8n: the plug-in against Transom alone", yolo, OURS, plugged_in, 0.95),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--threads", type=int, nargs="+", default=[1, transom.get_num_threads()])
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--models", type=Path, default=MODELS, help="where exports are kept")
    arguments = parser.parse_args()
    print("| model | threads | before, ms | after, ms | speed-up | target | difference |")
    print("| --- " * 7 + "|")
    for name in arguments.only:
        title, make, before, after, target = CASES[name]
        path, feeds = make(arguments.models.resolve())
        for threads in dict.fromkeys(arguments.threads):
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = threads
            sessions = [before(path, options), after(path, options)]
            plain = sessions[0] if before is PLAIN else PLAIN(path, options)
            gap = max(difference(sessions[1].run(None, f), plain.run(None, f)) for f in feeds)
            if not gap <= TOLERANCE or "Transom" not in sessions[1].get_providers()[0]:
                raise SystemExit(f"{title}: {sessions[1].get_providers()} are off by {gap:.0e}")
            # ONNX Runtime's threads spin for tens of milliseconds after a run.
            old, new = race(sessions, feeds, arguments.rounds, pause=0.1 if threads > 1 else 0)
            print(
                f"| {title} | {threads} | {old * 1e3:.1f} | {new * 1e3:.1f} | {old / new:.2f} "
                f"| {target} | {gap:.0e} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
