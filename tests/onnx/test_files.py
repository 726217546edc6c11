"""Weights in external files, and files that must be refused."""

import subprocess

import numpy as np
import onnx
import pytest
from graphs import assert_match, oracle, parse, random

IMAGE = "(float[1,2,5,5] x) => (float[?,?,?,?] y)"
INPUTS = {"x": random(1, 2, 5, 5)}


def small():
    return parse(IMAGE, "c = Conv<pads=[1,1,1,1]>(x, w, b) y = Relu(c)", w=(3, 2, 3, 3), b=(3,))


def save_external(folder, location="weights.data"):
    """Writes the weights to weights.data, and a model that looks for them at `location`."""
    folder.mkdir()
    model, path = small(), folder / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights.data", size_threshold=0)
    for tensor in model.graph.initializer:
        next(entry for entry in tensor.external_data if entry.key == "location").value = location
    path.write_bytes(model.SerializeToString())
    return path


def test_external_weights_are_found_beside_the_model(run, tmp_path):
    path = save_external(tmp_path / "model")
    assert_match(run(path, INPUTS), oracle(small(), INPUTS))
    data = path.with_name("weights.data")
    data.write_bytes(data.read_bytes()[:-1])
    assert "weights.data is cut short" in run(path, INPUTS, status=1)
    data.unlink()
    assert "must be kept beside the model" in run(path, INPUTS, status=1)


def test_a_download_cache_may_link_both_files(run, tmp_path):
    blobs = save_external(tmp_path / "blobs").parent
    (snapshot := tmp_path / "snapshot").mkdir()
    for name, blob in (("model.onnx", "1f"), ("weights.data", "2e")):
        (snapshot / name).symlink_to((blobs / name).rename(blobs / blob))
    assert_match(run(snapshot / "model.onnx", INPUTS), oracle(small(), INPUTS))


@pytest.mark.parametrize(
    "location", ["../outside", "a/../../outside", "{}/outside", "link", ".", ""]
)
def test_external_weights_stay_inside_the_folder(run, tmp_path, location):
    path = save_external(tmp_path / "model", location.format(tmp_path))
    outside = path.with_name("weights.data").rename(tmp_path / "outside")
    path.with_name("link").symlink_to(outside)
    assert "inside the model's own folder" in run(path, INPUTS, status=1)


def test_all_that_is_missing_is_listed_at_once(run):
    body = """a = Tan(x) b = Tan(a) c = Resize<mode="area">(b, , scales) d = com.acme.Glow(c)
        e = Relu<flavour=1>(x) f = Cast<to=7>(e) g = Reshape(x, f) h = Conv(x, deep)
        i = Cast<to=11>(x) j = LSTM(x, x, x) k = NonZero(x) y = RandomNormalLike(x)"""
    model = parse(IMAGE, body, scales=np.float32([1, 1, 2, 2]), deep=(2, 2, 1, 1, 1, 1))
    assert run(model, INPUTS, status=1).splitlines()[1:] == [
        "  Cast to DOUBLE of values that depend on the data",
        "  Conv in 4-D",
        "  LSTM",
        "  NonZero",
        "  RandomNormalLike",
        "  Relu with the attribute flavour",
        "  Reshape with sizes that depend on the data",
        "  Resize in area mode",
        "  Tan (2 nodes)",
        "  com.acme.Glow",
    ]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Add(x, b) b = Relu(a) y = Tanh(b)", "the graph has a cycle: node '"),
        ("y = Add(x, y)", "node 'y' (Add) depends on its own result"),
        ("y = Add(x, ghost)", "reads 'ghost', which nothing makes"),
        ("y = Relu(x) y = Tanh(x)", "'y' is made twice"),
        ("z = Relu(x)", "nothing makes the output 'y'"),
        ("y = Conv(x)", "node 'y' (Conv): input 2 is missing"),
        ("y = Conv<group=2>(x, w)", "has 2 channels, but weights of 3x2x3x3 with group=2 take 4"),
        ("y = Conv<strides=[0,1]>(x, w)", "strides: each value must be at least 1"),
        ("y = Conv<strides=1.0>(x, w)", "the attribute strides has the wrong type"),
        ("y = Conv<kernel_shape=[2,3]>(x, w)", "but the weights have 3"),
        ("y = Conv<dilations=[3,1]>(x, w)", "the input 1x2x5x5 is too small"),
        ("y = Add(x, w)", "1x2x5x5 and 3x2x3x3 do not broadcast"),
        ("y = Reshape(x, sizes)", "the 50 elements of 1x2x5x5 do not fill"),
        ("y = Gather(x, sizes)", "has no index 7"),
        ("y = Concat<axis=4>(x, x)", "there is no axis 4"),
    ],
)
def test_an_inconsistent_graph_is_refused(run, body, message):
    assert message in run(parse(IMAGE, body, w=(3, 2, 3, 3), sizes=[7, -1]), INPUTS, status=1)


def test_other_faults_are_named(run):
    assert "opset 6" in run(parse(IMAGE, "y = Relu(x)", opset=6), INPUTS, status=1)
    doubles = parse("(double[2] x) => (double[2] y)", "y = Relu(x)")
    assert "DOUBLE inputs" in run(doubles, INPUTS, status=1)
    short = small()
    short.graph.initializer[0].dims[0] = 2**40
    assert "the tensor 'w'" in run(short, INPUTS, status=1)


def test_nodes_may_come_in_any_order(run):
    backwards = parse(
        IMAGE, "y = Relu(c) c = Conv<pads=[1,1,1,1]>(x, w, b)", w=(3, 2, 3, 3), b=(3,)
    )
    assert_match(run(backwards, INPUTS), oracle(small(), INPUTS))


def test_a_cut_file_is_refused(command, tmp_path):
    whole = small().SerializeToString()
    for length in [*range(0, len(whole), 5), *range(len(whole) - 6, len(whole))]:
        (tmp_path / "cut.onnx").write_bytes(whole[:length])
        assert "cut short" in command("run", "cut.onnx", "1x2x5x5", status=1).stderr


def test_a_damaged_file_never_crashes(build, tmp_path):
    body = """p = Pad<mode="wrap">(x, pads) c = ConvTranspose<strides=[2,1]>(p, w)
        m = MaxPool<kernel_shape=[2,2], pads=[1,0,0,1]>(c) s = Slice(m, one, four, one)
        r = Resize<mode="linear">(s, , , sizes) t = Transpose<perm=[0,1,3,2]>(r)
        k = Concat<axis=1>(t, t) y = Softmax<axis=2>(k)"""
    sizes = {"pads": [0, 0, 1, 1] * 2, "one": [1], "four": [4], "sizes": [1, 2, 3, 4]}
    model = parse(IMAGE, body, w=(2, 3, 1, 1), **sizes)
    whole = np.frombuffer(model.SerializeToString(), np.uint8)
    generator = np.random.default_rng(0)
    for _ in range(300):
        damaged = whole.copy()
        damaged[generator.integers(len(whole))] = generator.choice([0, 1, 2, 3, 9, 127, 128, 255])
        (tmp_path / "damaged.onnx").write_bytes(damaged.tobytes())
        # On shapes alone, as one changed byte may ask for a padding of gigabytes.
        line = [build / "transom", "explain", tmp_path / "damaged.onnx", "1x2x5x5"]
        assert subprocess.run(line, capture_output=True, timeout=20, check=False).returncode in (
            0,
            1,
        )


def test_local_functions_are_written_out(run):
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 19, "local" : 1]>
        g {IMAGE} {{ a = local.Twice<slope=0.5>(x) y = local.Twice<slope=0.25>(a) }}
        <domain: "local", opset_import: ["" : 19, "local" : 1]>
        Twice<slope>(x) => (y) {{ a = local.Leak<by:float=@slope>(x) y = Add(a, x) }}
        <domain: "local", opset_import: ["" : 19]>
        Leak<by>(x) => (y) {{ y = LeakyRelu<alpha:float=@by>(x) }}""")
    assert_match(run(model, INPUTS), oracle(model, INPUTS))
    model.functions[1].node[0].CopyFrom(
        onnx.helper.make_node("Twice", ["x"], ["y"], domain="local")
    )
    assert "32 deep" in run(model, INPUTS, status=1)


def test_attributes_for_tools_are_passed_over(run):
    model = small()
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("__source", "line 3"))
    assert_match(run(model, INPUTS), oracle(small(), INPUTS))


def test_a_newer_opset_runs_with_a_note(run, command):
    model = small()
    model.opset_import[0].version = 99
    assert_match(run(model, INPUTS), oracle(small(), INPUTS))
    assert "Opset 99 is newer" in command("run", "model.onnx", "in0.npy").stderr
