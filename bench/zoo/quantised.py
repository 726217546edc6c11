"""A network in int8, as ONNX Runtime's `quantize_static` writes it."""

import logging
import shutil
from pathlib import Path

from layer_list import Floats

from zoo.catalogue import Network
from zoo.pictures import inputs

CALIBRATION_PHOTOGRAPHS = 4


class _Photographs:
    def __init__(self, network: Network) -> None:
        self._left = iter(inputs(network, CALIBRATION_PHOTOGRAPHS))

    def get_next(self) -> dict[str, Floats] | None:
        picture = next(self._left, None)
        return None if picture is None else {"x": picture[None]}


def quantised_file(network: Network, floats: Path, folder: Path) -> Path:
    """NAME.onnx in the QDQ form, with uint8 activations and a scale for each channel of weights."""
    path = folder / floats.name
    if not path.exists():
        from onnxruntime.quantization import QuantType, quantize_static

        folder.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".part")
        logging.disable(logging.WARNING)  # It advises folding batch norms, which the export did.
        quantize_static(
            floats,
            unfinished,
            _Photographs(network),
            per_channel=True,
            activation_type=QuantType.QUInt8,
        )
        shutil.copy(floats.with_suffix(".npy"), folder)
        unfinished.rename(path)
    return path
