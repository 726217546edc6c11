"""The page of `--html`, in headless Chromium."""

import shutil

import numpy as np
import onnx
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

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
  return Math.min(...[...document.querySelectorAll("main :not(script)")].map((e) => {
    const ratio = luminance(getComputedStyle(e).color) / luminance(behind(e));
    return Math.max(ratio, 1 / ratio);
  }));
}"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def open_page(browser, command, tmp_path):
    """Any script error, and any request beyond the page itself, fails the test."""
    faults = []

    def open_page(*arguments, **settings):
        command("explain", *arguments, "--html", "page.html")
        address = (tmp_path / "page.html").as_uri()
        page = browser.new_page(offline=True, **settings)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: request.url == address or faults.append(request.url))
        page.goto(address)
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert not faults


def cell(page, table, row, column):
    return page.locator(f"#{table} tr").nth(row + 1).locator("td").nth(column)


def lit(page, table):
    return page.locator(f"#{table} td.lit").all_text_contents()


def test_pointing_at_an_output_lights_its_window_and_padding(open_page):
    page = open_page(*POOL)
    cell(page, "output", 0, 2).hover()
    assert lit(page, "input") == ["7", "", "14", ""]
    expect(page.locator("#input .lit.padding")).to_have_count(2)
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
    page = open_page("Conv2d(2, 3, 2)", "1x2x3x3")
    page.select_option("#input-channel", "channel 1")
    assert lit(page, "input") == ["10", "11", "13", "14"]


@pytest.fixture
def picture(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (60, 400, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "picture.png")
    return "picture.png"


@pytest.mark.parametrize(("what", "maps"), [("Conv2d(3, 5, 3)", 4 + 5), (NETWORK, 4 + 3 * 6)])
def test_a_picture_gets_feature_maps(open_page, picture, what, maps):
    widths = open_page(what, picture).evaluate("[...document.images].map((i) => i.naturalWidth)")
    assert len(widths) == maps and min(widths) > 0


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_is_readable_on_a_phone_in_light_and_dark(open_page, picture, scheme):
    for arguments in (POOL, ["Conv2d(3, 5, 7, padding=3)", picture], [NETWORK, picture]):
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
        expect(cell(page, "layers", 1, 0)).to_have_text(shown)
        expect(page.locator("h3").last).to_contain_text(shown)
        expect(page.locator("#x")).to_have_count(0)
