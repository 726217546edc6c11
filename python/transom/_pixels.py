"""From a frame in memory to a model's input."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from transom._loader import core
from transom._networks import Model
from transom._types import Array, Ints


class PreparedPixels(NamedTuple):
    """A model's input, in which the picture's point (x, y) is at `(x, y) * scale + offset`."""

    input: Any
    scale: tuple[float, float]
    offset: tuple[float, float]

    def to_picture(self, points: Array) -> Any:
        """Maps points of the input back. The last axis holds x, y or a box's x1, y1, x2, y2."""
        import numpy as np

        points = np.asarray(points)
        if points.ndim == 0 or points.shape[-1] not in (2, 4):
            raise ValueError(
                "to_picture: the last axis must hold x, y or x1, y1, x2, y2, "
                f"but the shape is {points.shape}"
            )
        pairs = points.shape[-1] // 2
        return (points - np.tile(self.offset, pairs)) / np.tile(self.scale, pairs)


def _listed(values: float | Sequence[float] | None) -> list[Any]:
    import numpy as np

    return [] if values is None else np.ravel(values).tolist()


def prepare_pixels(
    pixels: Array,
    model: Model | None = None,
    *,
    order: Literal["rgb", "bgr"] = "rgb",
    model_order: Literal["rgb", "bgr"] = "rgb",
    size: Ints | None = None,
    fit: Literal["stretch", "crop", "letterbox"] | None = None,
    crop_share: float | None = None,
    border: int = 114,
    antialias: bool | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    imagenet: bool = False,
    layout: Literal["nchw", "nhwc"] | None = None,
) -> PreparedPixels:
    """Resizes, crops or letterboxes a uint8 picture, and normalises it, into a batch of one.

    `pixels` has the axes height, width and, unless it is grey, 3 or 4 channels in `order`.
    The `size` (height, width), `layout`, `mean` and `std` are the model's unless they are given;
    `mean` and `std` are for pixels from 0 to 1, in `model_order`. `imagenet` stands for ImageNet's
    normalisation and its crop, which keeps a `crop_share` of 0.875 of the shorter side.

    Shrinking averages as Pillow does, except for a letterbox, which is made as Ultralytics makes
    it with OpenCV, between borders of the grey `border`. `antialias` overrides that.
    """
    if model is not None and not isinstance(model, Model):
        raise TypeError(
            "prepare_pixels: model must come from transom.load, but is of type "
            f"{type(model).__name__}. Leave it out, and give the size"
        )
    if model is not None and not model.input_names:
        raise ValueError("prepare_pixels: the model does not know its input: give `load` an input")
    if not hasattr(pixels, "shape"):  # Such as Pillow's images.
        import numpy as np

        # These hold indices into a palette, bits, or channels that are not red, green and blue.
        if getattr(pixels, "mode", "") in ("P", "PA", "1", "LA", "CMYK", "YCbCr", "HSV"):
            pixels = pixels.convert("RGB")
        pixels = np.asarray(pixels)
    if len(pixels.shape) == 2:
        pixels = pixels[..., None]
    network = None if model is None else model._network
    geometry = size, fit, crop_share, border, antialias
    values = _listed(mean), _listed(std), imagenet, layout
    return PreparedPixels(
        *core.prepare_pixels(pixels, network, order, model_order, *geometry, *values)
    )
