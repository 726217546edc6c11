"""Inputs from scikit-image's samples. Speed depends on the values, since zeros are skipped."""

from dataclasses import replace
from importlib.metadata import distribution

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from zoo.catalogue import Network

PHOTOGRAPHS = (
    *("chelsea.png", "astronaut.png", "coffee.png", "rocket.jpg"),
    *("motorcycle_left.png", "camera.png", "ihc.png", "coins.png"),
)
# The rows of page.png that hold its first lines of text.
TEXT_LINES = ((10, 36), (46, 66), (64, 84), (82, 102), (100, 122))
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def sample(name: str) -> Image.Image:
    path = distribution("scikit-image").locate_file(f"skimage/data/{name}")
    return Image.open(str(path)).convert("RGB")


def _originals(network: Network) -> list[Image.Image]:
    if network.source == "paddleocr:rec":
        return [sample("page.png").crop((0, top, 300, bottom)) for top, bottom in TEXT_LINES]
    names = ("page.png", "text.png") if network.source == "paddleocr:det" else PHOTOGRAPHS
    return [sample(name) for name in names]


def _pictures(network: Network, batch: int) -> NDArray[np.float32]:
    """Different pictures in NCHW, scaled as the network's own library scales them."""
    height, width = network.size
    originals, pictures = _originals(network), []
    for index in range(batch):
        reuses, which = divmod(index, len(originals))
        picture = originals[which]
        picture = picture.crop((reuses * 4 % 100, 0, *picture.size))
        if network.source == "paddleocr:rec":
            pictures.append(picture.resize((width, height)))
        else:
            pictures.append(ImageOps.fit(picture, (width, height)))
    values = np.stack(pictures) / 255
    library = network.source.partition(":")[0]
    if library == "paddleocr":
        values = values * 2 - 1
    elif library not in ("ultralytics", "own"):
        values = (values - IMAGENET_MEAN) / IMAGENET_DEVIATION
    return np.ascontiguousarray(values.transpose(0, 3, 1, 2), np.float32)


def inputs(network: Network, batch: int) -> NDArray[np.float32]:
    """A volume pans across a picture. A signal is noise: those networks have no zeros to skip."""
    if len(network.size) == 1:
        shape = (batch, network.channels, *network.size)
        return np.random.default_rng(0).standard_normal(shape, np.float32)
    if len(network.size) == 2:
        return _pictures(network, batch)
    depth, height, width = network.size
    wide = _pictures(replace(network, size=(height, width + depth)), batch)[:, : network.channels]
    return np.stack([wide[..., shift : shift + width] for shift in range(depth)], 2)
