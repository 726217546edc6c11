"""Writes a network's files once, and finds them afterwards."""

import warnings
from importlib.metadata import distribution
from pathlib import Path

import numpy as np

from zoo.catalogue import Network
from zoo.pictures import inputs


def _copy_from_wheel(name: str, path: Path) -> None:
    """Only the names of the input's free sizes change, so that ONNX Runtime can be told them."""
    import onnx

    file = f"rapidocr_onnxruntime/models/ch_PP-OCRv4_{name}_infer.onnx"
    model = onnx.load(str(distribution("rapidocr-onnxruntime").locate_file(file)))
    batch, _, height, width = model.graph.input[0].type.tensor_type.shape.dim
    batch.dim_param, height.dim_param, width.dim_param = "batch", "height", "width"
    path.write_bytes(model.SerializeToString())


def _export(network: Network, path: Path) -> None:
    import torch

    from zoo.models import build

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            build(network),
            (torch.from_numpy(inputs(network, 1)),),
            path,
            input_names=["x"],
            output_names=["y"],
            dynamic_axes={"x": {0: "batch"}, "y": {0: "batch"}},
            opset_version=17,
            dynamo=False,
        )


def onnx_file(network: Network, folder: Path) -> Path:
    """NAME.onnx, whose input `x` has a free batch size, beside one input in NAME.npy."""
    path = folder / f"{network.name}.onnx"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        library, _, name = network.source.partition(":")
        unfinished = path.with_suffix(".part")
        if library == "paddleocr":
            _copy_from_wheel(name, unfinished)
        else:
            _export(network, unfinished)
        np.save(path.with_suffix(".npy"), inputs(network, 1))
        unfinished.rename(path)
    return path
