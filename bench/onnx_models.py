"""The benchmark's networks as ONNX files, which are exported once and kept."""

import re
import warnings
from pathlib import Path

SIDE = 224


def onnx_model(name: str, folder: Path, free_size: bool = False) -> Path:
    """Its input is `x`, with a free batch size, and if asked a free height and width."""
    path = folder / (re.sub(r"\W", "", name).lower() + ("_free" if free_size else "") + ".onnx")
    if path.exists():
        return path
    import torch
    from architectures import ARCHITECTURES, with_random_weights

    folder.mkdir(parents=True, exist_ok=True)
    model, example = with_random_weights(ARCHITECTURES[name]), torch.zeros(1, 3, SIDE, SIDE)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        free = {"x": {0: "batch"} | ({2: "height", 3: "width"} if free_size else {})}
        torch.onnx.export(
            model, (example,), path, input_names=["x"], dynamic_axes=free, dynamo=False
        )
    return path
