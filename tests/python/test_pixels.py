"""`prepare_pixels` against Pillow, torchvision and Ultralytics."""

import numpy as np
import pytest

import transom

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def noise(height, width, channels=3):
    return np.random.default_rng(height).integers(0, 256, (height, width, channels), np.uint8)


def levels(prepared):
    """As height x width x channels, from 0 to 255."""
    return np.rint(255 * prepared.input[0].transpose(1, 2, 0))


def sizes(count):
    """The heights and widths of pictures and of inputs, many of them small."""
    sides = np.exp(np.random.default_rng(0).uniform(0, 6, (count, 2, 2))).astype(int)
    return [((1080, 1920), (224, 224)), *((tuple(a), tuple(b)) for a, b in sides.tolist())]


def assert_nearly_equal(differences):
    """Pillow rounds its weights to 22 bits, which moves sums that lie half way between levels."""
    assert abs(differences).max() <= 1
    assert np.count_nonzero(differences) < differences.size / 100


def test_stretching_is_pillows():
    image = pytest.importorskip("PIL.Image")
    differences = []
    for own, size in sizes(100):
        picture = image.fromarray(noise(*own))
        for each in (picture, picture.convert("L")):
            expected = np.atleast_3d(each.resize(size[::-1], image.Resampling.BILINEAR))
            found = levels(transom.prepare_pixels(each, size=size))
            assert found.shape == expected.shape
            differences.append((found - expected).ravel())
    assert_nearly_equal(np.concatenate(differences))


@pytest.mark.parametrize("own", [(480, 640), (641, 333), (100, 130), (256, 259)])
def test_imagenets_steps_are_torchvisions(own):
    steps = pytest.importorskip("torchvision.transforms.functional")
    cropped = steps.center_crop(steps.resize(steps.to_pil_image(noise(*own)), 256), 224)
    plain = transom.prepare_pixels(noise(*own), size=224, crop_share=0.875)
    assert_nearly_equal(levels(plain) - np.asarray(cropped))
    expected = steps.normalize(steps.to_tensor(levels(plain).astype(np.uint8)), MEAN, STD)
    assert np.array_equal(transom.prepare_pixels(noise(*own), imagenet=True).input[0], expected)


def test_without_antialiasing_it_is_plain_bilinear_interpolation():
    torch = pytest.importorskip("torch")
    for own, size in sizes(30):
        batch = torch.tensor(noise(*own)).permute(2, 0, 1)[None].double()
        expected = torch.nn.functional.interpolate(batch, size, mode="bilinear")[0].permute(1, 2, 0)
        found = levels(transom.prepare_pixels(noise(*own), size=size, antialias=False))
        # Each of the two passes rounds.
        assert abs(found - expected.numpy()).max() <= 1.001


def test_a_letterbox_is_ultralytics():
    augment = pytest.importorskip("ultralytics.data.augment")
    for own, size in sizes(100):
        found = transom.prepare_pixels(noise(*own), size=size, fit="letterbox", order="bgr")
        # OpenCV refuses a side that is rounded to nothing.
        if min(own) * min(size[0] / own[0], size[1] / own[1]) > 0.5:
            expected = augment.LetterBox(size)(image=noise(*own))[..., ::-1]
            assert abs(levels(found) - expected).max() <= 1


def test_a_letterbox_has_its_odd_row_of_border_below():
    found = transom.prepare_pixels(np.zeros((2, 8), np.uint8), size=4, fit="letterbox")
    assert levels(found)[:, 0, 0].tolist() == [114, 0, 114, 114]
    assert (found.scale, found.offset) == ((0.5, 0.5), (0, 1))


@pytest.mark.parametrize("fit", ["stretch", "crop", "letterbox"])
def test_a_box_is_mapped_back_to_where_it_was_drawn(fit):
    picture = np.zeros((60, 100), np.uint8)
    picture[10:35, 42:61] = 255
    prepared = transom.prepare_pixels(picture, size=(400, 300), fit=fit, border=0)
    rows, columns = np.nonzero(prepared.input[0, 0] > 0.5)
    box = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    np.testing.assert_allclose(prepared.to_picture([box]), [[42, 10, 61, 35]], atol=0.2)


@pytest.mark.parametrize("size", [(20, 30), (11, 17)])
@pytest.mark.parametrize("fit", ["stretch", "crop", "letterbox"])
def test_the_way_that_pixels_are_stored_changes_nothing(size, fit):
    def prepared(pixels, **options):
        return transom.prepare_pixels(pixels, size=size, fit=fit, **options).input

    rgba = noise(20, 30, 4)
    rgb = rgba[..., :3].copy()
    bgr = rgb[..., ::-1].copy()
    expected = prepared(rgb)
    with_gaps = np.pad(rgb, ((0, 0), (1, 2), (0, 0)))[:, 1:-2]
    upside_down, planar = rgb[::-1].copy()[::-1], np.asfortranarray(rgb)
    for pixels in (rgba, rgba[..., :3], bgr[..., ::-1], with_gaps, upside_down, planar):
        assert np.array_equal(prepared(pixels), expected)
    assert np.array_equal(prepared(bgr, order="bgr"), expected)
    assert np.array_equal(prepared(rgb[..., ::-1], order="BGR"), expected)
    assert np.array_equal(prepared(rgb, model_order="bgr"), expected[:, ::-1])
    assert np.array_equal(prepared(rgb, layout="nhwc"), expected.transpose(0, 2, 3, 1))


def test_the_threads_change_nothing():
    before = transom.get_num_threads()
    results = []
    for count in (1, 3):
        transom.set_num_threads(count)
        results.append(transom.prepare_pixels(noise(1080, 1920), size=224).input)
    transom.set_num_threads(before)
    assert np.array_equal(*results)


def test_the_model_gives_the_channels_and_the_layout(tmp_path):
    (tmp_path / "grey.net").write_text("nn.Conv2d(1, 4, 3)")
    (tmp_path / "keras.net").write_text("keras.layers.Conv2D(4, 3)")
    blue = np.full((2, 2, 3), (255, 0, 0), np.uint8)
    grey = transom.prepare_pixels(blue, transom.load(tmp_path / "grey.net"), order="bgr")
    assert levels(grey).tolist() == [[[round(0.114 * 255)]] * 2] * 2
    keras = transom.load(tmp_path / "keras.net")
    assert transom.prepare_pixels(blue, keras, size=(4, 5)).input.shape == (1, 4, 5, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fit": "letterbox"}, "needs a size"),
        ({"fit": "pad"}, "one of stretch, crop, letterbox"),
        ({"size": 0}, "cannot have 0x0 pixels"),
        ({"size": 10**9}, "past the limit"),
        ({"size": 4, "fit": "letterbox", "crop_share": 0.5}, "only to a crop"),
        ({"size": 4, "crop_share": float("nan")}, "above 0 and at most 1"),
        ({"mean": [104, 117, 123]}, "for pixels from 0 to 255"),
        ({"mean": [0, 0]}, "has 2 numbers"),
        ({"border": 256}, "from 0 to 255"),
    ],
)
def test_a_mistake_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        transom.prepare_pixels(noise(4, 4), **options)


def test_other_arrays_are_refused():
    with pytest.raises(TypeError, match="must be uint8"):
        transom.prepare_pixels(np.zeros((4, 4, 3), np.float32))
    with pytest.raises(ValueError, match="but these are 3x8x8"):
        transom.prepare_pixels(np.zeros((3, 8, 8), np.uint8))


@pytest.mark.parametrize("mode", ["P", "CMYK", "1"])
def test_pillows_other_modes_give_their_colours(mode):
    picture = pytest.importorskip("PIL.Image").fromarray(noise(6, 5)).convert(mode)
    prepared = transom.prepare_pixels(picture, size=(6, 5))
    np.testing.assert_array_equal(levels(prepared), picture.convert("RGB"))
