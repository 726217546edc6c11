"""Segmentation and image-to-image training through the command, on folders as people have them."""

import json
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image
from safetensors.numpy import save_file

SIDE = 16
COLOURS = np.array([(0, 0, 0), (250, 10, 10), (10, 10, 250)], np.uint8)
SMALL_NET = "Conv2d(6, 3, padding=1); ReLU(); Conv2d(2, 1)"
# Takes a pixel for class 1 where it is red, and for class 2 where it is blue.
BY_COLOUR = np.array([[0, 0, 0], [9, 0, 0], [0, 0, 9]], "f"), np.array([4.5, 0, 0], "f")


def shapes(index, height=SIDE, width=SIDE):
    """A red box and a blue one on dark noise, and their classes."""
    random = np.random.default_rng(index)
    mask = np.zeros((height, width), np.uint8)
    for label in 1, 2:
        top, left = random.integers(0, (height - 6, width - 6))
        mask[top : top + 6, left : left + 5] = label
    return COLOURS[mask] + random.integers(0, 6, (height, width, 3), np.uint8), mask


def save(path, picture, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (picture if isinstance(picture, Image.Image) else Image.fromarray(picture)).save(
        path, **options
    )


def with_palette(mask, colours=COLOURS):
    picture = Image.fromarray(mask)
    picture.putpalette(colours.tobytes())
    return picture


@pytest.fixture
def write(tmp_path):
    def pairs(image="images/{}.png", mask="masks/{}.png", coded=lambda mask: mask, count=4, **size):
        for index in range(count):
            pixels, classes = shapes(index, **size)
            save(tmp_path / "data" / image.format(index), pixels)
            save(tmp_path / "data" / mask.format(index), coded(classes))

    return pairs


@pytest.fixture
def evaluate(command, tmp_path):
    """Scores a network that is known to find the boxes. Two classes are box and background."""

    def run(*flags, classes=3, status=0):
        weight, bias = (
            BY_COLOUR if classes == 3 else (np.array([[9, 0, 9]], "f"), np.array([-4], "f"))
        )
        save_file({"0.weight": weight[..., None, None].copy(), "0.bias": bias}, tmp_path / "w")
        (tmp_path / "a.net").write_text(f"Conv2d({len(bias)}, 1)")
        done = command("eval", "a.net", "data", "--weights", "w", "--json", *flags, status=status)
        return json.loads(done.stdout or "{}") | {"notes": done.stderr}

    return run


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{}.bmp", "masks/{}.PNG"),
        ("test/Images/IMG_{}.png", "test/Labels/img_{}_mask.png"),
        ("set/images/test/x/{}.png", "set/annotations/test/x/{}.tif"),
        ("test_images/image{}.png", "test_masks/mask{}.png"),
        ("JPEGImages/{}.png", "SegmentationClass/{}.png"),
        ("case{}/img/0.png", "case{}/gt/0.png"),
    ],
)
def test_usual_layouts_pair_each_image_with_its_own_mask(image, mask, write, evaluate):
    write(image, mask)
    result = evaluate()
    assert (result["images"], result["class_iou"]) == (4, [1, 1, 1])


@pytest.mark.parametrize(
    ("coded", "listed", "classes"),
    [
        (lambda mask: mask.astype(np.uint16), None, ["0", "1", "2"]),
        (with_palette, None, ["0", "1", "2"]),
        (
            lambda mask: np.dstack([mask] * 3),
            "\ufeffsky\r\n\r\nred\r\nzone 2",
            ["sky", "red", "zone 2"],
        ),
        (lambda mask: mask, "red\nblue\n", ["background", "red", "blue"]),
        (lambda mask: mask + 1, "sky\nred\nblue\n", ["sky", "red", "blue"]),
        (
            lambda mask: mask,
            "Pixel Value, Class\n2, blue, seen\n0, sky\n1.0, red",
            ["sky", "red", "blue"],
        ),
        (
            lambda mask: np.array([0, 128, 255], np.uint8)[mask],
            None,
            ["grey 0", "grey 128", "grey 255"],
        ),
        (lambda mask: COLOURS[[0, 2, 1]][mask], None, ["#000000", "#0a0afa", "#fa0a0a"]),
        (
            lambda mask: COLOURS[mask],
            "name,r,g,b\na,0,0,0\nb,250,10,10\nc,10,10,250",
            ["a", "b", "c"],
        ),
        (lambda mask: COLOURS[mask], "# parts\na:0,0,0::\nb #FA0A0A\n10 10 250 c", ["a", "b", "c"]),
    ],
)
def test_every_coding_gives_the_same_classes(coded, listed, classes, write, evaluate, tmp_path):
    write(coded=coded)
    if listed:
        (tmp_path / "data/Classes.txt").write_text(listed)
    result = evaluate()
    assert (result["classes"], result["iou"]) == (classes, 1)


@pytest.mark.parametrize(
    ("ending", "coded"),
    [
        ("png", lambda mask: mask > 0),
        ("jpg", lambda mask: np.uint8(255) * (mask > 0)),
        ("png", lambda mask: np.dstack([0 * mask] * 3 + [np.uint8(255) * (mask > 0)])),
    ],
)
def test_black_and_white_are_two_classes(ending, coded, write, evaluate):
    write(mask="masks/{}." + ending, coded=coded)
    result = evaluate(classes=2)
    assert (result["classes"], result["iou"]) == (["background", "foreground"], 1)


def test_iou_is_counted_over_all_pixels_but_the_ignored(write, evaluate):
    def spoilt(mask):
        mask = np.roll(mask, 2, 1)
        mask[:3] = 255
        return mask

    write(coded=spoilt)
    guessed = np.array([shapes(index)[1] for index in range(4)])
    truth = np.array([spoilt(mask) for mask in guessed])
    guessed, truth = guessed[truth < 255], truth[truth < 255]
    expected = [
        ((guessed == c) & (truth == c)).sum() / ((guessed == c) | (truth == c)).sum()
        for c in range(3)
    ]
    result = evaluate("--batch-size", 3)
    assert result["class_iou"] == pytest.approx(expected)
    assert result["iou"] == pytest.approx(np.mean(expected))
    assert "pixels of 255 are ignored" in result["notes"]


def test_palettes_that_differ_between_files_count_by_their_colours(write, evaluate, tmp_path):
    write(coded=lambda mask: with_palette(mask, COLOURS[[0, 2, 1]]))
    save(tmp_path / "data/masks/0.png", with_palette((3 - shapes(0)[1]) % 3))
    assert evaluate()["iou"] == 1


@pytest.mark.parametrize(
    ("ending", "coded", "listed", "cause"),
    [
        ("jpg", lambda mask: mask, None, "0.jpg is a JPEG"),
        ("jpg", lambda mask: COLOURS[mask], None, "0.jpg is a JPEG"),
        ("png", lambda mask: COLOURS[mask], "a\nb\nc", "does not say which class has which"),
        ("png", lambda mask: 2 * mask, "a\nb\nc", "0.png has pixels of 4"),
        ("png", lambda mask: np.uint8(255) * (mask > 0), "a\nb\nc", "255 could be a class"),
        ("png", lambda mask: np.uint8([0, 1, 254])[mask], None, "may be no class numbers"),
        ("png", lambda mask: 0 * mask, None, "only one class"),
        ("png", lambda mask: shapes(0)[0], None, "too many for classes"),
    ],
)
def test_masks_in_doubt_are_refused(ending, coded, listed, cause, write, evaluate, tmp_path):
    write(mask="masks/{}." + ending, coded=coded)
    if listed:
        (tmp_path / "data/classes.txt").write_text(listed)
    assert cause in evaluate(status=1)["notes"]


def test_broken_pairs_are_named(write, evaluate, tmp_path):
    write()
    (tmp_path / "data/masks/0.png").unlink()
    save(tmp_path / "data/masks/1.png", np.zeros((32, 32), np.uint8))
    result = evaluate()
    assert result["images"] == 2
    assert "1 image with no mask: images/0.png" in result["notes"]
    assert "1.png: it is 32x32, but data/images/1.png is 16x16" in result["notes"]
    shutil.copy(tmp_path / "data/masks/2.png", tmp_path / "data/masks/2.bmp")
    assert "could be the partner of" in evaluate(status=1)["notes"]


def test_a_mask_turns_with_its_image_only_if_its_size_says_so(write, evaluate, tmp_path):
    write(width=24)
    exif = Image.Exif()
    for index, (tag, turns) in enumerate([(6, 1), (6, 1), (3, 2)]):
        exif[0x0112] = tag
        save(
            tmp_path / f"data/images/{index}.png",
            np.rot90(shapes(index, width=24)[0], turns),
            exif=exif,
        )
    save(tmp_path / "data/masks/0.png", np.rot90(shapes(0, width=24)[1]))
    result = evaluate()
    assert (result["images"], result["iou"]) == (3, 1)
    assert "masks/2.png: its image is turned or mirrored" in result["notes"]


def test_a_segmenter_learns_runs_and_exports(write, command, tmp_path):
    write("train/images/{}.png", "train/masks/{}.png", count=16)
    write("val/images/{}.png", "val/masks/{}.png")
    (tmp_path / "data/classes.txt").write_text("sky\nred\nblue")
    flags = ["--lr", 0.05, "--epochs", 15, "--augment", "flip,crop=2", "--preprocess", "imagenet"]
    done = command("train", SMALL_NET, "data", "--out", "run", "--resize", SIDE, *flags)
    assert "replaced by one with 3 channels" in done.stderr
    assert "fine-tuning" not in done.stderr
    assert (
        "100.00%  blue" in command("eval", "run/model.safetensors", "data", "--split", "val").stdout
    )
    command("export", "run/model.safetensors", "-o", "a.onnx")
    pixels, mask = shapes(99)
    save(tmp_path / "new.png", pixels)
    for model in "run/model.safetensors", "a.onnx":
        command("run", model, "new.png", "-o", "labels.png")
        assert np.array_equal(Image.open(tmp_path / "labels.png"), mask)


def test_an_exported_segmenter_gets_a_new_last_convolution(write, command, tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 18]>
        g (float[1,3,16,16] x) => (float[1,5,16,16] y) {
            a = Conv<strides=[2,2]>(x, body) r = Relu(a) s = Conv<pads=[1,1,1,1]>(r, head, bias)
            sizes = Constant<value_ints=[1, 5, 16, 16]>() y = Resize<mode="linear">(s, , , sizes)
        }""")
    for name, shape in {"body": (4, 3, 2, 2), "head": (5, 4, 3, 3), "bias": (5,)}.items():
        values = np.random.default_rng(0).normal(size=shape).astype("f")
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, tmp_path / "a.onnx")
    write()
    said = command("train", "a.onnx", "data", "--out", "run").stderr
    assert "a new one with 3 outputs" in said
    assert "the body at 0.0001" in said
    command("export", "run/model.safetensors", "-o", "b.onnx")
    image = np.random.default_rng(0).random((1, 3, SIDE, SIDE), "f")
    np.save(tmp_path / "x.npy", image)
    command("run", "run/model.safetensors", "x.npy", "-o", "y.npy")
    [expected] = onnxruntime.InferenceSession(tmp_path / "b.onnx").run(None, {"x": image})
    assert expected.shape == (1, 3, SIDE, SIDE)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected, atol=1e-5)


def test_an_upscaler_learns_on_crops_and_keeps_a_photos_resolution(command, tmp_path):
    wanted = [shapes(index, 20, 24)[0].repeat(2, 0).repeat(2, 1) for index in range(8)]
    for index, large in enumerate(wanted):
        save(tmp_path / f"data/set_LR/X2/{index}x2.png", large[::2, ::2])
        save(tmp_path / f"data/set_HR/{index}.png", large)
    flags = ["--lr", 0.05, "--epochs", 20, "--batch-size", 2, "--mean", 0.2, "--resize", 12]
    net = "ConvTranspose2d(3, 3, 2, stride=2)"
    command("train", net, "data", "--out", "run", "--augment", "flip,crop=2", *flags)
    command("run", "run/model.safetensors", "data/set_LR", "-o", "large/")
    results = np.array([Image.open(next(tmp_path.glob(f"large/**/{i}x2.png"))) for i in range(8)])
    errors = ((results / 255 - np.array(wanted) / 255) ** 2)[:, 8:32, 12:36].mean((1, 2, 3))
    psnr = json.loads(command("eval", "run/model.safetensors", "data", "--json").stdout)["psnr"]
    assert psnr > 25
    assert psnr == pytest.approx(np.mean(-10 * np.log10(errors)), abs=0.5)
    refused = command("train", "Conv2d(3, 3, 1)", "data", "--out", "other", status=1)
    assert "it must enlarge 2 times" in refused.stderr


@pytest.mark.parametrize(
    ("net", "folders", "found"),
    [
        ("Flatten(); Linear(2)", ("a", "b"), "8 images of 16x16, 2 classes"),
        ("Conv2d(3, 2, 16)", ("low", "high"), "8 images of 16x16, 2 classes"),
        ("Conv2d(3, 3, 1)", ("a", "b"), "8 images of 16x16, 2 classes"),
        ("Conv2d(3, 3, 1)", ("A", "B"), "pairs in A/ and B/: 4 images"),
    ],
)
def test_the_networks_output_tells_classes_from_pairs(net, folders, found, write, command):
    write(*(name + "/{}.png" for name in folders))
    assert found in command("train", net, "data", "--out", "run", "--epochs", 1).stderr


@pytest.mark.parametrize("ending", ["tif", "bmp"])
def test_other_formats_keep_their_palettes_indices(ending, write, evaluate):
    write(mask="masks/{}." + ending, coded=with_palette)
    result = evaluate()
    assert (result["classes"], result["iou"]) == (["0", "1", "2"], 1)


def test_unreadable_masks_are_refused_with_the_reason(write, evaluate):
    write(mask="masks/{}.tif", coded=lambda mask: mask.astype(np.int32))
    assert "32-bit numbers" in evaluate(status=1)["notes"]


@pytest.mark.parametrize("values", [COLOURS, np.array([0, 128, 255], np.uint8)])
def test_masks_that_lack_a_class_are_read_as_the_model_learnt(values, write, command):
    write("train/images/{}.png", "train/masks/{}.png", lambda mask: values[mask])
    write("val/images/{}.png", "val/masks/{}.png", lambda mask: values[mask & 2])
    command("train", SMALL_NET, "data", "--out", "run", "--epochs", 1)
    evaluate = ["eval", "run/model.safetensors", "--json"]
    alone = json.loads(command(*evaluate, "data/val").stdout)
    assert len(alone["classes"]) == 3
    assert alone == json.loads(command(*evaluate, "data", "--split", "val").stdout)
