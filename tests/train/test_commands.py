"""`transom train`, `eval` and `run` as a user meets them: signals, terminals, pictures and logs."""

import json
import os
import pty
import re
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from safetensors.numpy import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

NETS = Path(__file__).parents[2] / "nets"
SMALL = "Conv2d(8, 3)\nReLU()\nMaxPool2d(2)\nFlatten()\nDropout(0.2)\nLinear(3)\n"


@pytest.fixture(autouse=True)
def small_net(tmp_path):
    (tmp_path / "a.net").write_text(SMALL)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_resumes_to_the_same_bits(stop, make_data, command, build, tmp_path):
    make_data(4000)
    line = [
        "train",
        "a.net",
        "data.npz",
        "--epochs",
        "12",
        "--batch-size",
        "16",
        "--augment",
        "flip",
    ]
    command(*line, "--out", "whole")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": tmp_path}
    with subprocess.Popen([build / "transom", *line, "--out", "broken"], **pipes) as process:
        assert process.stdout.readline().startswith("epoch 1/12: loss")
        process.send_signal(stop)
        messages = process.communicate()[1]
    assert process.returncode == -stop
    assert ("add --resume to continue" in messages) == (stop != signal.SIGKILL)
    command("eval", "broken/model.safetensors", "data.npz")
    assert "holds a run already" in command(*line, "--out", "broken", status=1).stderr

    resumed = command(*line, "--out", "broken", "--resume", "--threads", 1).stdout
    assert "epoch 1/12" not in resumed
    assert "epoch 12/12" in resumed
    models = [(tmp_path / run / "model.safetensors").read_bytes() for run in ("whole", "broken")]
    assert models[0] == models[1]
    assert sorted(os.listdir(tmp_path / "broken")) == [
        "logs",
        "model.safetensors",
        "state.safetensors",
    ]


def test_a_run_of_format_version_1_resumes(make_data, command, tmp_path):
    make_data(24, 6, 6)
    layers = (
        "Conv2d(2, 3, bias=False); BatchNorm2d(); ReLU(); MaxPool2d(2); Flatten(); Dropout(0.2); "
        "Linear(3)"
    )
    line = ["train", layers, "data.npz", "--batch-size", 8, "--augment", "flip", "--epochs", 3]
    shutil.copytree(Path(__file__).with_name("version1_run"), tmp_path / "stored")
    assert command(*line, "--out", "stored", "--resume").stdout.startswith("epoch 2/3")
    command(*line, "--out", "whole")
    stored, whole = (load_file(tmp_path / run / "model.safetensors") for run in ("stored", "whole"))
    assert stored.keys() == whole.keys()
    # The stored epoch may come from another type of CPU, so the last bits may differ.
    for name in whole:
        np.testing.assert_allclose(stored[name], whole[name], rtol=0, atol=1e-6, err_msg=name)


@pytest.mark.parametrize(("room", "file"), [(100, "tfevents"), (200_000, "state.safetensors")])
def test_a_full_disk_is_an_error_that_keeps_the_checkpoint(
    room, file, make_data, command, tmp_path
):
    def saved(run):
        return {
            path.name: path.read_bytes() for path in (tmp_path / run).iterdir() if path.is_file()
        }

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    make_data(100)
    line = ["train", "Sequential(Flatten(), Linear(200), Linear(3))", "data.npz", "--resume"]
    command(*line, "--out", "whole", "--epochs", 2)
    command(*line, "--out", "run", "--epochs", 1)
    before = saved("run")
    message = command(*line, "--out", "run", "--epochs", 2, status=1, preexec_fn=fill_disk).stderr
    assert re.search(f"cannot write .*{file}.*: File too large", message)
    assert saved("run") == before
    command(*line, "--out", "run", "--epochs", 2)
    assert saved("run") == saved("whole")


def test_the_test_split_steers_nothing(make_data, command, tmp_path):
    images, labels = make_data(200)
    np.savez(tmp_path / "other.npz", x_train=images, y_train=labels, x_test=~images, y_test=labels)
    for name in ("data", "other"):
        command("train", "a.net", f"{name}.npz", "--out", name, "--patience", 1, "--epochs", 4)
    models = [(tmp_path / run / "model.safetensors").read_bytes() for run in ("data", "other")]
    assert models[0] == models[1]


def test_a_diverging_run_fails_and_saves_no_nan(make_data, command, tmp_path):
    make_data(200)
    flags = ["--optimizer", "sgd", "--lr", "1e30", "--loss", "mse"]
    message = command("train", "a.net", "data.npz", "--out", "run", *flags, status=1).stderr
    assert re.search("the loss became (NaN|infinite) at batch [23] of epoch 1", message)
    assert not list((tmp_path / "run").glob("*.safetensors"))


def test_tensorboard_gets_curves_filters_and_feature_maps(make_data, command, tmp_path):
    make_data(200)
    text = command("train", "a.net", "data.npz", "--out", "run", "--validation", 0.2).stdout
    events = EventAccumulator(str(tmp_path / "run/logs"), {"images": 0}).Reload()
    printed = [float(loss) for loss in re.findall(r"validation loss ([\d.]+)", text)]
    assert [e.value for e in events.Scalars("loss/validation")] == pytest.approx(printed, abs=1e-4)
    assert [e.step for e in events.Scalars("accuracy/train")] == [1, 2, 3, 4, 5]
    assert [e.step for e in events.Scalars("batch/loss")] == list(range(1, 16))
    pictures = {"filters/0.weight", "feature_maps/0", "feature_maps/2", "images/input"}
    assert set(events.Tags()["images"]) == pictures
    assert set(events.Tags()["histograms"]) == {"weights/0.weight", "weights/5.weight"}


def test_only_a_terminal_gets_a_progress_bar(make_data, command, build, tmp_path):
    make_data(64 * 40, 28, 28)
    reader, writer = pty.openpty()
    line = [build / "transom", "train", NETS / "digits.net", "data.npz", "--out", "a"]
    with subprocess.Popen(line, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=writer) as process:
        os.close(writer)
        shown = b""
        while b"s left" not in shown:
            shown += os.read(reader, 4096)
        process.terminate()
    os.close(reader)
    assert re.search(rb"\repoch \d/5 \[[= ]{14}\] loss", shown)
    assert "\r" not in command("train", "a.net", "data.npz", "--out", "b", "--epochs", 1).stderr


@pytest.fixture
def trained_on_folders(make_data, command, tmp_path):
    images, labels = make_data(90)
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        folder = tmp_path / "pictures" / ["top", "middle", "bottom"][label]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[..., 0]).save(folder / f"{index:02}.png")
    (tmp_path / "a.net").write_text(SMALL.replace("Conv2d(8, 3)", "Conv2d(1, 8, 3)"))
    flags = ["--epochs", 15, "--batch-size", 8, "--lr", 0.003, "--mean", 0.4, "--std", 0.2]
    assert "test" not in command("train", "a.net", "pictures", "--out", "run", *flags).stdout
    return "run/model.safetensors"


def test_run_names_the_classes_of_any_picture(trained_on_folders, command, tmp_path):
    lines = command("run", trained_on_folders, "pictures/middle/01.png").stdout.splitlines()
    assert len(lines) == 3
    assert re.fullmatch(r" *(9\d|100)\.\d%  middle", lines[0])
    assert sum(float(line.split("%")[0]) for line in lines) == pytest.approx(100, abs=0.2)

    picture = Image.open(tmp_path / "pictures/middle/01.png")
    picture.resize((60, 48)).convert("RGB").save(tmp_path / "large.jpg")
    assert command("run", trained_on_folders, "large.jpg").stdout.split()[1] == "middle"
    Image.fromarray(np.array(picture).astype(np.uint16) * 257).save(tmp_path / "deep.png")
    assert command("run", trained_on_folders, "deep.png").stdout.splitlines() == lines
    each = command("run", trained_on_folders, "pictures").stdout.splitlines()
    assert len(each) == 90
    assert all(re.fullmatch(r"pictures/(\w+)/\d\d.png: \1 \([\d.]+%\)", line) for line in each)


def test_labels_are_read_as_people_save_them(trained_on_folders, command, tmp_path):
    def first_line(text, status=0):
        (tmp_path / "names.txt").write_bytes(text)
        picture = "pictures/bottom/02.png"
        done = command("run", trained_on_folders, picture, "--labels", "names.txt", status=status)
        return (done.stdout or done.stderr).splitlines()[0]

    plain = first_line(b"low one\nmid\nhigh")
    assert plain.endswith("%  low one")
    assert first_line(b"\xef\xbb\xbflow one \r\n\r\nmid\r\nhigh\r\n") == plain
    assert first_line(b"n01440764 low one\nn01443537 mid\nn01484850 high\n") == plain
    assert "there are 4 class names" in first_line(b"name\nlow one\nmid\nhigh\n", status=1)
    assert "UTF-16" in first_line("a\nb\nc".encode("utf-16"), status=1)


def test_eval_prints_accuracy_and_a_confusion_matrix(trained_on_folders, command):
    assert re.fullmatch(
        r"accuracy 100\.00% \(90 of 90\), loss [\d.]+\n\n"
        "rows are true classes, columns predicted ones\n"
        "           0   1   2\n"
        "0 bottom  30   0   0\n"
        "1 middle   0  30   0\n"
        "2 top      0   0  30\n",
        command("eval", trained_on_folders, "pictures").stdout,
    )
    weights = ["--weights", trained_on_folders, "--json"]
    assert json.loads(command("eval", "a.net", "pictures", *weights).stdout)["accuracy"] == 1
    assert "has no weights" in command("eval", "a.net", "pictures", status=1).stderr


@pytest.mark.parametrize(
    "flags",
    [
        "--epochs 0",
        "--lr nan",
        "--lr -1",
        "--optimizer lion",
        "--resume --overwrite",
        "--gamma 0.5",
        "--step-size 2 --schedule cosine",
    ],
)
def test_bad_usage_is_refused(flags, command, tmp_path):
    command("train", "a.net", "data.npz", "--out", "run", *flags.split(), status=2)
    assert not (tmp_path / "run").exists()


def test_eval_takes_an_onnx_file(trained_on_folders, command):
    command("export", trained_on_folders, "-o", "model.onnx")
    saved, exported = (
        json.loads(command("eval", model, "pictures", "--json").stdout)
        for model in (trained_on_folders, "model.onnx")
    )
    assert exported.pop("loss") == pytest.approx(saved.pop("loss"), abs=1e-5)
    assert exported == saved


def test_a_model_with_branches_trains_to_the_same_bits(make_data, command, tmp_path):
    def save(rows):
        model = onnx.parser.parse_model(f"""
            <ir_version: 9, opset_import: ["" : 21]>
            g (float[1,1,12,12] x) => (float[1,3] y) {{
                a = Conv<pads=[1,1,1,1]>(x, first)
                n = GroupNormalization<num_groups=2>(a, scale, shift)
                r = Relu(n)
                b = Conv<pads=[1,1,1,1]>(r, second)
                s = Add(a, b)
                shape = Constant<value_ints=[{rows}, 576]>()
                f = Reshape(s, shape)
                y = MatMul(f, dense)
            }}""")
        for name, values in start.items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
        onnx.save(model, tmp_path / "a.onnx")

    shapes = {"first": (4, 1, 3, 3), "second": (4, 4, 3, 3), "dense": (576, 3)}
    shapes |= {"scale": (4,), "shift": (4,)}
    random = np.random.default_rng(0)
    start = {name: random.normal(0, 0.1, shape).astype("f") for name, shape in shapes.items()}
    make_data(256)
    line = ["train", "a.onnx", "data.npz", "--batch-size", 16, "--lr", 0.01, "--out"]
    save(rows=1)
    command(*line, "fixed", "--epochs", 2)

    save(rows=-1)
    command(*line, "whole", "--epochs", 2, "--threads", 2)
    command(*line, "broken", "--epochs", 1, "--threads", 1)
    command(*line, "broken", "--epochs", 2, "--threads", 1, "--resume")
    whole, broken = (tmp_path / run / "model.safetensors" for run in ("whole", "broken"))
    assert whole.read_bytes() == broken.read_bytes()
    trained, fixed = load_file(whole), load_file(tmp_path / "fixed/model.safetensors")
    assert all((trained[name] == fixed[name]).all() for name in start)
    assert all((trained[name] != values).any() for name, values in start.items())
    assert json.loads(command("eval", whole, "data.npz", "--json").stdout)["accuracy"] > 0.9
