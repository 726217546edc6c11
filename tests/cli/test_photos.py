"""`run` on photos of mixed sizes: predictions, pictures, label maps and tiles."""

import csv
import json
import os
import resource

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps

FREE = "(float[N,3,H,W] x) => (float[N,C,P,Q] y)"
FIXED = "(float[1,3,16,16] x) => (float[1,C,P,Q] y)"
RANDOM = np.random.default_rng(0)
FILTERS = RANDOM.uniform(-0.1, 0.15, (12, 3, 3, 3)).astype(np.float32)


@pytest.fixture
def photo(tmp_path):
    """Writes noise, and returns it as the network gets it."""

    def photo(name, height=9, width=13):
        pixels = np.random.default_rng(height * width).integers(0, 256, (height, width, 3), "u1")
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / name, "PNG")
        return torch.tensor(pixels).permute(2, 0, 1)[None] / 255

    return photo


@pytest.fixture
def read(tmp_path):
    return lambda name: np.asarray(Image.open(tmp_path / name)).astype(int)


@pytest.fixture
def same(onnx_file):
    return onnx_file("same.onnx", FREE, "y = Identity(x)")


def pixels_of(image):
    return (255 * image[0].clamp(0, 1)).round().permute(1, 2, 0).squeeze(2).numpy()


def rows_of(path):
    with open(path, encoding="utf-8", newline="") as file:
        return json.load(file) if path.suffix == ".json" else list(csv.DictReader(file))


@pytest.mark.parametrize("name", ["p.csv", "p.json"])
def test_predictions_keep_any_name(put, perfect, command, tmp_path, name):
    files = ["a,b.png", 'say "x".png', "two\nlines.png", "猫\\.png", "=1+1.png", "caf\udce9.png"]
    for shade, file in enumerate(files):
        put(file, shade=shade, size=(2 + shade, 3))
    (tmp_path / "names").write_text('a\nb "c"\n=cmd()\nd\ne\nf\n')
    command("run", perfect(6), *files, "--labels", "names", "--predictions", name, "--top", 2)
    rows = rows_of(tmp_path / name)
    is_csv = name == "p.csv"
    assert [list(row) for row in rows] == [["file", "label", "probability"]] * 12
    assert [row["file"] for row in rows[::2]] == [
        *files[:4],
        "./" * is_csv + "=1+1.png",
        "caf\\xE9.png",
    ]
    assert [row["label"] for row in rows[:6:2]] == ["a", 'b "c"', "'" * is_csv + "=cmd()"]
    expected = torch.softmax(-torch.arange(6) * 10 / 255, 0)[:2]
    assert [float(row["probability"]) for row in rows[:2]] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("threads", [1, 3])
def test_a_bad_file_is_passed_over(put, perfect, same, command, tmp_path, threads):
    good = [f"in/{folder}{i}.png" for folder in ("", "a/", "b/") for i in range(7)]
    for i, name in enumerate(good):
        put(name, shade=i % 3)
    (tmp_path / "in/a/3x.jpg").write_text("no picture")
    inputs = ["in", "absent.png", "--threads", threads]
    for flags in ([perfect(3), "--predictions=p.csv", "--top=1", "--resize=2"], [same, "-o", "o/"]):
        messages = command("run", flags[0], *inputs, *flags[1:], status=1).stderr
        assert all(text in messages for text in ("in/a/3x.jpg", "absent.png", "2 of 23"))
        command("run", flags[0], *inputs, *flags[1:], "--skip-bad-files")
    found = [(row["file"], row["label"]) for row in rows_of(tmp_path / "p.csv")]
    assert found == [(name, str(i % 3)) for i, name in enumerate(good)]
    assert all((tmp_path / name.replace("in", "o", 1)).exists() for name in good)


def test_predictions_beside_scores_and_of_one_picture(put, perfect, command, tmp_path):
    put("a.png", shade=2)
    put("b.png", shade=1)
    command("run", perfect(3), "a.png", "b.png", "-o", "s.npy", "--predictions", "p.csv")
    assert np.load(tmp_path / "s.npy").argmax(1).tolist() == [2, 1]
    assert [(r["file"], r["label"]) for r in rows_of(tmp_path / "p.csv")[::3]] == [
        ("a.png", "2"),
        ("b.png", "1"),
    ]
    assert command("run", perfect(3), "a.png", "--top", 2).stdout.split()[1::2] == ["2", "1"]


def test_results_that_share_a_name_are_all_kept(photo, same, command, read, tmp_path):
    names = ["in/a.jpg", "in/a.png", "in/sub/a.png", "x/b.png", "y/b.png", "y/b-2.png", "y/B.png"]
    photos = [photo(name, 3 + i, 5) for i, name in enumerate(names)]
    command("run", same, "in", *names[3:], "-o", "out/")
    results = ["a.jpg.png", "a.png.png", "sub/a.png", "b.png", "b-3.png", "b-2.png", "B-4.png"]
    for name, expected in zip(results, photos, strict=True):
        np.testing.assert_array_equal(read(f"out/{name}"), pixels_of(expected))
    assert len(list((tmp_path / "out").rglob("*.*"))) == len(names)


def test_no_result_replaces_a_photo(photo, onnx_file, command, tmp_path):
    model = onnx_file("m.onnx", FREE, "y = Neg(x)")
    photo("in/a.jpg")
    photo("in/b.png")
    (tmp_path / "link").symlink_to("in")

    def files():
        return {path: path.read_bytes() for path in (tmp_path / "in").rglob("*.*")}

    command("run", model, "in", "-o", "in/out/")
    before = files()
    for folder in ("in/", "link", "in/out/"):
        assert "would overwrite" in command("run", model, "in", "-o", folder, status=1).stderr
        assert files() == before


@pytest.mark.parametrize("ending", ["png", "jpg"])
def test_a_failed_write_leaves_no_half_file(photo, same, command, tmp_path, ending):
    photo("in/a.png", 2, 2)
    photo("in/b.png", 90, 90)

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))

    command("run", same, "in", "-o", "out/", "--format", ending, status=1, preexec_fn=limit)
    assert os.listdir(tmp_path / "out") == [f"a.{ending}"]
    assert Image.open(tmp_path / f"out/a.{ending}").format == {"png": "PNG", "jpg": "JPEG"}[ending]


def test_large_pictures_are_written_in_bands(photo, same, command, read):
    expected = pixels_of(photo("a.png", 900, 801))
    command("run", same, "a.png", "-o", "b.png")
    np.testing.assert_array_equal(read("b.png"), expected)
    command("run", same, "a.png", "-o", "b.jpg")
    assert np.abs(read("b.jpg") - expected).mean() < 5


@pytest.mark.parametrize(
    ("body", "flags"),
    [
        ("y = Mul(x, full)", ["--range", "0..255"]),
        ("d = Add(x, x) y = Sub(d, one)", ["--range", "-1..1"]),
        ("y = Identity(x)", ["--range", "input", "--preprocess", "imagenet"]),
        ("m = Mul(x, full) r = Round(m) y = Identity(r)", ["--range=0..255", "--tile=4"]),
    ],
)
def test_the_range_of_a_picture(photo, onnx_file, command, read, body, flags):
    model = onnx_file("m.onnx", FREE, body, full=np.float32(255), one=np.float32(1))
    expected = pixels_of(photo("a.png"))
    assert "took the result" not in command("run", model, "a.png", "-o", "b.png", *flags).stderr
    np.testing.assert_array_equal(read("b.png"), expected)
    messages = command("run", model, "a.png", "-o", "b.png").stderr
    assert "took the result for a picture from 0 to 1; --range" in messages


CONV = "s = Conv<pads=[1,1,1,1]>(x, w)"


@pytest.mark.parametrize("tile", [[], ["--tile", 5]])
@pytest.mark.parametrize(
    ("channels", "last", "kind", "flags"),
    [
        (5, "y = Identity(s)", "float", []),
        (3, "y = Softmax<axis=1>(s)", "float", []),
        (3, "y = Identity(s)", "float", ["--as", "labels"]),
        (4, "y = ArgMax<axis=1>(s)", "int64", []),
        (4, "y = ArgMax<axis=1, keepdims=0>(s)", "int64", []),
        (4, "a = ArgMax<axis=1>(s) y = Cast<to=1>(a)", "float", []),
        (1, "y = Sigmoid(s)", "float", ["--as", "labels"]),
        (1, "y = Identity(s)", "float", ["--as", "labels"]),
    ],
)
def test_label_maps(photo, onnx_file, command, read, channels, last, kind, flags, tile):
    weights = FILTERS[:channels] - FILTERS[:channels].mean((1, 2, 3), keepdims=True)
    ports = f"(float[N,3,H,W] x) => ({kind}[{'N,P,Q' if 'keep' in last else 'N,C,P,Q'}] y)"
    model = onnx_file("m.onnx", ports, f"{CONV} {last}", w=weights)
    scores = F.conv2d(photo("a.png"), torch.tensor(weights), padding=1)[0]
    command("run", model, "a.png", "-o", "b.png", *flags, *tile)
    np.testing.assert_array_equal(
        read("b.png"), scores.argmax(0) if channels > 1 else scores[0] > 0
    )


def test_a_segmenter_answers_at_the_upright_photos_size(onnx_file, command, read, tmp_path):
    model = onnx_file("m.onnx", FIXED, "y = Softmax<axis=1>(x)")
    stored = np.full((40, 64, 3), (200, 0, 0), np.uint8)
    stored[:, 32:] = (0, 0, 200)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(stored).save(tmp_path / "a.png", exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / "a.png")))
    (tmp_path / "names").write_text("red\ngreen\nblue\n")
    legend = command("run", model, "a.png", "-o", "b.png", "--labels", "names").stdout
    assert legend == " 50.0%  #000000  0 red\n 50.0%  #008000  2 blue\n"
    np.testing.assert_array_equal(read("b.png"), upright.argmax(2))
    command("run", model, "a.png", "-o", "b.png", "--as", "overlay")
    tinted = (2 * upright.astype(int) + 3 * np.array([0, 128, 0])) // 5
    np.testing.assert_array_equal(read("b.png"), np.where(upright[..., 2:] > 0, tinted, upright))


@pytest.mark.parametrize("size", [(37, 50), (5, 7), (1, 40)])
@pytest.mark.parametrize("tile", [[], ["--tile", 9]])
def test_an_upscaler_of_fixed_size_keeps_the_resolution(
    photo, onnx_file, command, tmp_path, size, tile
):
    body = f'{CONV} y = DepthToSpace<blocksize=2, mode="CRD">(s)'
    model = onnx_file("m.onnx", FIXED, body, w=FILTERS)
    expected = F.pixel_shuffle(F.conv2d(photo("a.png", *size), torch.tensor(FILTERS), padding=1), 2)
    command("run", model, "a.png", "-o", "b.npy", *tile)
    np.testing.assert_allclose(np.load(tmp_path / "b.npy"), expected, atol=2e-5)
    command("run", model, "a.png", "-o", "b.png", "--resize", 16, *tile)
    assert Image.open(tmp_path / "b.png").size == (32, 32)


@pytest.mark.parametrize("size", [(37, 50), (5, 7), (16, 16)])
def test_a_size_that_is_written_into_the_layers(photo, onnx_file, command, read, size):
    sizes = np.array([1, 3, 32, 32])
    body = 'y = Resize<mode="nearest">(x, , , sizes)'
    model = onnx_file("m.onnx", FIXED, body, sizes=sizes)
    expected = pixels_of(photo("a.png", *size)).repeat(2, 0).repeat(2, 1)
    assert ("blended" in command("run", model, "a.png", "-o", "b.png").stderr) == (size[0] > 16)
    np.testing.assert_array_equal(read("b.png"), expected)


def test_a_checkpoint_keeps_the_resolution_with_tile(photo, command, tmp_path):
    photo("data/a.png", 4, 4)
    photo("large.png", 20, 30)
    net = "Sequential(Conv2d(4, 3, padding=1), Conv2d(3, 1))"
    command("train", net, "data", "--out", "run", "--epochs", 1, "--mean", 0.5, "--std", 0.25)
    for flags, size in [([], (4, 4)), (["--tile", 8], (30, 20))]:
        done = command("run", "run/model.safetensors", "large.png", "-o", "b.png", *flags)
        assert Image.open(tmp_path / "b.png").size == size
        assert "normalised as its input" in done.stderr
        assert ("--tile" in done.stderr) == (not flags)


def test_flags_that_cannot_be_obeyed_are_refused(photo, perfect, same, onnx_file, command):
    photo("a.png")
    wide = onnx_file("wide.onnx", FREE, f"{CONV} y = Relu(s)", w=FILTERS)
    for arguments, cause in [
        ([same, "a.png", "--predictions", "p.csv"], "for a classifier"),
        ([perfect(3), "a.png", "--predictions", "p.txt"], ".csv or .json"),
        ([perfect(3), "a.png", "-o", "out/"], "--predictions"),
        ([perfect(3), "a.png", "--tile", 4], "gives an image"),
        ([same, "1x3x4x4", "-o", "out/"], "needs picture files"),
        ([same, "a.png", "-o", "out/", "--shuffle"], "--shuffle"),
        ([same, "a.png", "-o", "a.png/"], "it is a file"),
        ([same, "a.png", "-o", "b.png", "--format", "jpg"], "--format"),
        ([same, "a.png", "-o", "b.npy", "--as", "labels"], "--as"),
        ([wide, "a.png", "-o", "b.png", "--as", "picture"], "1 or 3 channels"),
        (["ReLU()", "a.png", "--tile", 4], "for a network"),
    ]:
        assert cause in command("run", *arguments, status=1).stderr, arguments


def test_a_label_map_must_span_its_photo(photo, onnx_file, command, read):
    photo("a.png", 21, 30)
    unpadded = onnx_file("unpadded.onnx", FREE, "y = Conv(x, w)", w=FILTERS)
    said = command("run", unpadded, "a.png", "-o", "b.png", status=1).stderr
    assert "gives 19x28 for 21x30" in said
    body = "y = Conv<pads=[1,1,1,1], strides=[4,4]>(x, w)"
    strided = ["run", onnx_file("strided.onnx", FREE, body, w=FILTERS), "a.png", "-o", "out/"]
    assert "replacing" not in command(*strided).stderr
    assert read("out/a.png").shape == (21, 30)
    assert "replacing 1 file" in command(*strided).stderr
