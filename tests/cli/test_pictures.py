"""Each format of pictures gives Pillow's pixels, alone and in a folder."""

import struct

import numpy as np
import pytest
from PIL import Image, ImageOps

PIXELS = np.random.default_rng(0).integers(0, 256, (21, 35, 4), np.uint8)
TURNED = Image.Exif()
TURNED[0x0112] = 6


@pytest.fixture
def load(command, tmp_path):
    """As height x width x channels, from 0 to 1."""

    def load(*arguments):
        command("run", "MaxPool2d(1)", *arguments, "-o", "out.npy")
        return np.load(tmp_path / "out.npy")[0].transpose(1, 2, 0)

    return load


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        *(("a.bmp", mode, {}) for mode in ("1", "L", "P", "RGB", "RGBA")),
        *(("a.tif", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "CMYK")),
        ("a.TIFF", "RGB", {"compression": "tiff_lzw", "strip_size": 500}),
        ("a.tif", "RGB", {"compression": "jpeg"}),
        ("a.tif", "1", {"compression": "group4"}),
        ("a.tif", "RGB", {"exif": TURNED}),
        ("a.tif", "P", {"exif": TURNED}),
        ("a.webp", "RGB", {}),
        ("a.webp", "RGBA", {"lossless": True}),
        ("a.webp", "RGB", {"exif": TURNED}),
        ("a.webp", "RGB", {"save_all": True, "append_images": [Image.new("RGB", (35, 21))]}),
        ("a.gif", "P", {"interlace": False}),
        ("a.gif", "P", {"interlace": True, "transparency": 3}),
        ("a.gif", "L", {"save_all": True, "append_images": [Image.new("L", (35, 21))]}),
        ("a.ppm", "RGB", {}),
        ("a.pgm", "L", {}),
        ("a.pbm", "1", {}),
        ("a.jfif", "RGB", {}),
        ("a.jpe", "RGB", {}),
    ],
)
def test_a_format(load, command, tmp_path, name, mode, options):
    path = tmp_path / "folder" / name
    path.parent.mkdir()
    source = Image.fromarray(PIXELS if "A" in mode else PIXELS[..., :3])
    source.convert(mode).save(path, **options)
    with open(path, "rb") as file:
        expected = np.asarray(ImageOps.exif_transpose(Image.open(file)).convert("RGB"))
    # libtiff and Pillow round CMYK differently.
    tolerance = 1.01 if mode == "CMYK" else 0.01
    for argument in (path, "folder"):
        found = np.broadcast_to(load(argument), expected.shape)
        np.testing.assert_allclose(255 * found, expected, atol=tolerance)

    path.write_bytes(path.read_bytes()[: path.stat().st_size // 3])
    message = command("run", "MaxPool2d(1)", path, status=1).stderr
    assert name in message
    assert len(message.splitlines()) == 1


@pytest.mark.parametrize("header", [40, 124])
@pytest.mark.parametrize("height", [5, -5])
@pytest.mark.parametrize("bits", [1, 4, 8, 24, 32])
def test_a_bmp_from_another_writer(load, tmp_path, header, height, bits):
    palette = PIXELS.tobytes()[: 4 << bits] if bits <= 8 else b""
    rows = PIXELS.tobytes()[-5 * 4 * -(-7 * bits // 32) :]
    masks = struct.pack("<4I", 0xFF0000, 0xFF00, 0xFF, 0xFF000000)
    packing = 3 if (bits, header) == (32, 124) else 0
    info = struct.pack("<IiiHHI20x", header, 7, height, 1, bits, packing) + masks + bytes(68)
    start = 14 + header + len(palette)
    file = struct.pack("<2sI4xI", b"BM", start + len(rows), start) + info[:header] + palette + rows
    (tmp_path / "a.bmp").write_bytes(file)
    expected = np.asarray(Image.open(tmp_path / "a.bmp").convert("RGB"))
    np.testing.assert_allclose(255 * load("a.bmp"), expected, atol=0.01)


@pytest.mark.parametrize(
    "file",
    [
        b"P2\n# note\n3 1\n255\n0 10 255\n",
        b"P3 1 1 255 1 2 3\n",
        b"P5\n2 1\n15\n\5\x0f",
        b"P5 2 1 255 \n ",
        b"P1\r\n3 2 # note\r\n101\r\n0 1 1",
        b"P6 1 1 100 \0\x32\x64",
    ],
)
def test_netpbm_from_another_writer(load, tmp_path, file):
    (tmp_path / "a.pnm").write_bytes(file)
    expected = np.asarray(Image.open(tmp_path / "a.pnm").convert("RGB"))
    np.testing.assert_allclose(
        np.broadcast_to(255 * load("a.pnm"), expected.shape), expected, atol=0.01
    )


def test_a_tiff_in_jbig_is_refused(command, tmp_path):
    Image.new("1", (8, 8)).save(tmp_path / "a.tif")
    plain, jbig = (struct.pack("<HHII", 259, 3, 1, code) for code in (1, 34661))
    (tmp_path / "a.tif").write_bytes((tmp_path / "a.tif").read_bytes().replace(plain, jbig))
    assert "JBIG: save it as PNG" in command("run", "ReLU()", "a.tif", status=1).stderr


def test_a_tiff_in_tiles_and_planes(load, tmp_path):
    planes = PIXELS[..., :3].transpose(2, 0, 1).astype(">u2") * 251
    padded = np.pad(planes, ((0, 0), (0, 11), (0, 13))).astype(">u2")
    tiles = padded.reshape(3, 2, 16, 3, 16).transpose(0, 1, 3, 2, 4).tobytes()
    lists = struct.pack(">36I", *range(152, 152 + len(tiles), 512), *[512] * 18)
    tags = {256: 35, 257: 21, 258: 16, 262: 2, 277: 3, 284: 2, 322: 16, 323: 16}
    entries = [struct.pack(">HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items()]
    entries += [struct.pack(">HHII", 324, 4, 18, 8), struct.pack(">HHII", 325, 4, 18, 80)]
    start = b"MM\0*" + struct.pack(">I", 152 + len(tiles))
    directory = struct.pack(">H", len(entries)) + b"".join(entries) + bytes(4)
    (tmp_path / "a.tif").write_bytes(start + lists + tiles + directory)
    np.testing.assert_array_equal(load("a.tif"), planes.transpose(1, 2, 0) / np.float32(65535))


def test_a_tiff_of_measurements_is_no_picture(command, tmp_path):
    Image.fromarray(np.float32(PIXELS[..., 0])).save(tmp_path / "a.tif")
    assert "numpy.save" in command("run", "MaxPool2d(1)", "a.tif", status=1).stderr


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_sixteen_bits_keep_their_levels(load, tmp_path, name):
    levels = np.arange(784, dtype=np.uint16).reshape(28, 28)
    (tmp_path / "folder").mkdir()
    Image.fromarray(levels).save(tmp_path / "folder" / name)
    expected = levels / np.float32(65535)
    for argument in (f"folder/{name}", "folder"):
        np.testing.assert_array_equal(load(argument)[..., 0], expected)
        np.testing.assert_allclose(load(argument, "--std", 0.5)[..., 0], 2 * expected)
        assert len(np.unique(load(argument, "--augment", "flip"))) == 784


@pytest.mark.parametrize(
    ("name", "mode", "ink", "ground"),
    [
        ("a.png", "RGBA", (0, 0, 0), "white"),
        ("a.png", "LA", (0, 0, 0), "white"),
        ("a.png", "RGBA", (200, 0, 30), "white"),
        ("a.png", "RGBA", (255, 255, 255), "black"),
        ("a.tif", "RGBA", (0, 0, 0), "white"),
        ("a.webp", "RGBA", (0, 0, 0), "white"),
    ],
)
def test_a_drawing_in_alpha_alone(load, tmp_path, name, mode, ink, ground):
    drawing = Image.new("RGB", (35, 21), ink)
    drawing.putalpha(Image.fromarray(PIXELS[..., 3]))
    drawing.convert(mode).save(tmp_path / name)
    expected = np.asarray(Image.alpha_composite(Image.new("RGBA", (35, 21), ground), drawing))
    found = np.broadcast_to(load(name), (21, 35, 3))
    np.testing.assert_allclose(255 * found, expected[..., :3], atol=1.01)


@pytest.mark.parametrize("name", ["a.png", "a.gif"])
def test_a_drawing_in_a_transparent_palette(load, tmp_path, name):
    drawing = Image.frombytes("P", (2, 1), b"\0\1")
    drawing.putpalette([0, 0, 0, 0, 0, 1])
    drawing.save(tmp_path / name, transparency=0)
    assert load(name)[0, :, 0].tolist() == [1, 0]
