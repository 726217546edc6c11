"""The page of a call, and what all pages owe, in headless Chromium."""

import onnx
import pytest
import torch
import torch.nn.functional as F
from playwright.sync_api import expect

POOL = ["tf.nn.max_pool(x, 2, 3, 'SAME')", "1x4x7x2"]
CONVOLUTION = ["F.conv2d(x, w, padding=1)", "4x4", "--weights", "1 2 3; 4 5 6; 7 8 9"]
NETWORK = "Sequential(Conv2d(6, 3), ReLU(), MaxPool2d(2), Flatten(), Linear(10))"

# The smallest ratio of luminances, as WCAG defines it, between a text and what lies behind it.
LOWEST_CONTRAST = """() => {
  const luminance = (colour) => colour.match(/[\\d.]+/g).slice(0, 3)
    .map((v) => (v /= 255) <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4)
    .reduce((sum, v, i) => sum + v * [0.2126, 0.7152, 0.0722][i], 0.05);
  const behind = (e) => {
    const colour = getComputedStyle(e).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(e.parentElement) : colour;
  };
  const texts = [...document.querySelectorAll("main *")].filter((e) => e.textContent);
  return Math.min(...texts.map((e) => {
    const ratio = luminance(getComputedStyle(e).color) / luminance(behind(e));
    return Math.max(ratio, 1 / ratio);
  }));
}"""


def cell(page, table, row, column):
    return page.locator(f".panel.{table} tr").nth(row + 1).locator("td").nth(column)


def lit(page, table):
    return page.locator(f".panel.{table} td.lit").all_text_contents()


def test_pointing_at_an_output_lights_its_window_and_padding(open_page):
    page = open_page(*POOL)
    cell(page, "output", 0, 2).hover()
    assert lit(page, "input") == ["7", "", "14", ""]
    expect(page.locator(".panel.input .lit.padding")).to_have_count(2)
    expect(page.locator("td.winner")).to_have_text("14")
    expect(page.locator("#readout")).to_have_text("Output 0,2: max(7, 14) = 14")


def test_pointing_at_an_input_lights_what_it_feeds(open_page):
    page = open_page(*CONVOLUTION)
    cell(page, "input", 1, 1).hover()
    expect(page.locator("#readout")).to_have_text("Input 0,0 feeds 4 outputs: 0,0; 0,1; 1,0; 1,1")
    assert lit(page, "weights") == ["1", "2", "4", "5"]
    page = open_page(*POOL)
    cell(page, "input", 0, 2).hover()
    expect(page.locator("#readout")).to_have_text("Input 0,2 feeds no output")


def test_a_transposed_output_lights_only_the_weights_that_reach_it(open_page):
    page = open_page("F.conv_transpose2d(x, w, stride=2)", "2x2", *CONVOLUTION[2:])
    cell(page, "output", 1, 2).hover()
    assert (lit(page, "input"), lit(page, "weights")) == (["1", "2"], ["4", "6"])
    expect(page.locator("#readout")).to_contain_text("1*6 + 2*4 = 14")


def test_the_keyboard_reaches_every_output(open_page):
    page = open_page(*POOL)
    cell(page, "output", 0, 0).focus()
    page.keyboard.press("Tab")
    expect(page.locator("#readout")).to_contain_text("Output 0,1")
    page.keyboard.press("ArrowDown")
    assert lit(page, "input") == ["25", "26", "", ""]


def test_play_moves_the_window_until_it_is_paused(open_page):
    page = open_page(*POOL)
    page.clock.install()
    page.clock.pause_at(10**10)
    page.get_by_role("button", name="Play").click()
    page.clock.run_for(1300)
    page.get_by_role("button", name="Pause").click()
    page.clock.run_for(1300)
    expect(page.locator("#readout")).to_contain_text("Output 1,0")


def test_channels_can_be_picked(open_page):
    page = open_page(*POOL, "--at", "1,2")
    page.select_option("#output-channel", "channel 1")
    expect(page.locator("#readout")).to_have_text("Output 1,2: max(56) = 56")


def test_each_input_channel_has_its_subtotal(open_page):
    weights = "[[[[1, 0], [0, 1]], [[0, 2], [-1, 0]]]]"
    page = open_page("F.conv2d(x, w, b)", "1x2x3x3", "--weights", weights, "--bias", "0.5")
    cell(page, "output", 0, 1).hover()
    assert lit(page, "input") == ["2", "3", "5", "6", "11", "12", "14", "15"]
    expect(page.locator(".products")).to_have_text(
        ["2*1 + 3*0 + 5*0 + 6*1 = 8", "11*0 + 12*2 + 14*(-1) + 15*0 = 10"]
    )
    expect(page.locator(".subtotals .chosen")).to_have_text(["8", "10"])
    expect(page.locator("#readout")).to_have_text("Output 0,1: 8 + 10 + bias 0.5 = 18.5")


def test_a_transposed_convolution_shows_what_it_crops(open_page):
    page = open_page("F.conv_transpose2d(x, w, stride=2, padding=1)", "2x2", *CONVOLUTION[2:])
    whole = F.conv_transpose2d(
        torch.arange(1.0, 5).view(1, 1, 2, 2), torch.arange(1.0, 10).view(1, 1, 3, 3), stride=2
    )[0, 0].int()
    expect(page.locator("#output td")).to_have_text([str(x) for x in whole.flatten().tolist()])
    kept = [str(x) for x in whole[1:-1, 1:-1].flatten().tolist()]
    expect(page.locator("#output td:not(.cropped)")).to_have_text(kept)


def test_a_signal_is_one_row(open_page):
    page = open_page("F.conv1d(x, w, padding=1)", "5 6 7", "--weights", "1 2 3")
    expect(page.locator(".panel.input tr")).to_have_count(2)
    cell(page, "output", 0, 2).hover()
    expect(page.locator("#readout")).to_have_text("Output 2: 6*1 + 7*2 + 0*3 = 20")


def test_a_volumes_window_is_lit_in_each_of_its_planes(open_page):
    page = open_page("MaxPool3d(2, 1)", "3x2x2", "--at", "0,0,0")
    expect(page.locator(".panel.input caption")).to_have_text(["plane 0", "plane 1", "plane 2"])
    cell(page, "output", 0, 0).focus()
    page.keyboard.press("ArrowRight")
    assert lit(page, "input") == [str(number) for number in range(5, 13)]
    expect(page.locator("#readout")).to_contain_text("Output 1,0,0: max(5,")


def test_a_networks_page_follows_a_cell_of_a_signal_or_a_volume(open_page):
    page = open_page("Conv1d(4, 5, stride=2); ReLU()", "1x1x41")
    expect(page.locator("#seen")).to_contain_text("Cell 9 can see 5 cells: columns 18 to 22")
    page = open_page("Conv3d(4, (3, 1, 2), stride=(2, 1, 1)); ReLU()", "1x1x9x5x6")
    page.locator("#planes button").last.click()
    expect(page.locator("#seen")).to_contain_text("3x1x2 voxels: planes 6 to 8, rows 2 to 2")


def test_a_photo_comes_before_its_numbers(open_page, picture):
    page = open_page("Conv2d(3, 5, 3)", picture, "--at", "40,300")
    assert page.locator("#photo img").evaluate("(i) => i.naturalWidth") == 400
    expect(page.locator("#maps figure")).to_have_count(3 + 5)
    tops = [page.locator(part).bounding_box()["y"] for part in ("#photo", "#maps", "#explorer")]
    assert tops == sorted(tops)
    expect(page.locator("#readout")).to_contain_text("Output 40,300")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_is_readable_on_a_phone_in_light_and_dark(open_page, picture, scheme):
    volume = ["Conv3d(2, 3, 3)", "1x2x9x9x9"]
    for arguments in (POOL, ["Conv2d(3, 5, 7, padding=3)", picture], [NETWORK, picture], volume):
        page = open_page(*arguments, color_scheme=scheme, viewport={"width": 340, "height": 640})
        assert page.evaluate("document.documentElement.scrollWidth") <= 340
        assert page.evaluate(LOWEST_CONTRAST) >= 4.5
        background = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert (background == "rgb(255, 255, 255)") == (scheme == "light")


def test_markup_in_a_call_stays_text(open_page):
    call = "keras.layers.MaxPooling2D(name='</title></script><b id=\"x\">&amp;')"
    page = open_page(call, "4x4")
    expect(page.locator("h1")).to_have_text(call)
    expect(page.locator("#x")).to_have_count(0)


def test_markup_in_the_name_of_a_layer_or_node_stays_text(open_page, tmp_path):
    name = '</td></h3><img id="x" src="x.png"><script>throw 1</script>&amp;'
    (tmp_path / "a.net").write_text(f"('{name}'): ReLU()")
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["" : 19]> g (float[1,1,2,2] x) => (float y) {y = Relu(x)}'
    )
    model.graph.node[0].name = name
    onnx.save(model, tmp_path / "a.onnx")
    for file, shown in (("a.net", f"'{name}'"), ("a.onnx", name)):
        page = open_page(file, "1x1x2x2")
        expect(page.locator("#layers tr").last.locator("td").first).to_have_text(shown)
        expect(page.locator(".written")).to_contain_text(shown)
        expect(page.locator("#x")).to_have_count(0)


def test_markup_in_the_name_of_a_class_or_file_stays_text(open_page, tmp_path):
    name = '<img id="x" src="x.png">&amp;<!--<script>'
    (tmp_path / f"{name}.net").write_text("ReLU()\nAdaptiveAvgPool2d(1)\nFlatten()")
    (tmp_path / "classes.txt").write_text(f"first\n</script>{name}\n")
    page = open_page(f"{name}.net", "1 2 | 5 6; 3 4 | 7 8", "--labels", "classes.txt")
    expect(page.locator("h1")).to_have_text(f"{name}.net")
    expect(page.locator("#evidence figcaption")).to_contain_text(f"</script>{name}")
    expect(page.locator("#x")).to_have_count(0)
