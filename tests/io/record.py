"""Records what Pillow and NumPy read from the public test files, for image_test.cpp.

    python tests/io/record.py DATA_FOLDER > tests/io/recorded.txt

A line has a file, the shape and the CRC-32 of the values: bytes for a picture (the upper ones of
16-bit pixels, which is all that Pillow keeps of colour), float64 for an array. An array of a type
that tensors cannot hold has the word that its refusal must contain.
"""

import sys
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps


def picture(path: Path) -> np.ndarray:
    image = ImageOps.exif_transpose(Image.open(path))
    if image.mode == "I;16":
        return np.array(np.asarray(image)[..., None] >> 8, dtype=np.uint8)
    # Pillow opens 16-bit grey with alpha as RGBA, so the header's colour type decides.
    grey = path.read_bytes()[25] in (0, 4) if path.suffix == ".png" else image.mode == "L"
    image = image.convert("RGBA")
    if len(image.convert("RGB").getcolors(1) or ()) == 1:  # Only the alpha can vary.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    rgb = np.asarray(image)[..., :3]
    return rgb[..., :1] if grey else rgb


def describe(values: np.ndarray) -> str:
    shape = "x".join(map(str, values.shape)) or "scalar"
    return f"{shape} {zlib.crc32(values.tobytes(order='C')):08x}"


def describe_array(array: np.ndarray) -> str:
    if array.dtype.kind in "fiu":
        return describe(array.astype(np.float64))
    return "refused " + ("structured" if array.dtype.names else array.dtype.name)


def lines(root: Path) -> Iterator[str]:
    for path in sorted([*root.glob("images/*/*"), *root.glob("npy/*/*")]):
        name = path.relative_to(root)
        if path.suffix in (".png", ".jpg"):
            yield f"{name} {describe(picture(path))}"
        elif path.suffix == ".npz":
            for key, array in np.load(path).items():
                yield f"{name}:{key} {describe_array(array)}"
        elif path.suffix == ".npy":
            try:
                yield f"{name} {describe_array(np.load(path))}"
            except ValueError as error:
                if "Object arrays" not in str(error):
                    raise
                yield f"{name} refused object"


if __name__ == "__main__":
    print(*lines(Path(sys.argv[1])), sep="\n")
