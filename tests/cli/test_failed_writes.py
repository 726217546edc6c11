"""A full disk or a closed pipe is an error that leaves every file as it was."""

import http.server
import os
import resource
import threading

import numpy as np
import pytest

POOL = "MaxPool2d(2, return_indices=True)"
NET = "Sequential(Conv2d(1, 8, 3), Flatten(), Linear(32, 2))"
TRAIN = ["train", NET, "data.npz", "--out", "run"]
MODEL = "run/model.safetensors"


@pytest.fixture(autouse=True)
def trained(command, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (8, 4, 4), np.uint8)
    labels = np.arange(8) % 2
    np.savez(tmp_path / "data.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
    command(*TRAIN, "--epochs", 1)


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def with_room_for(size):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))}


@pytest.fixture(params=["No space left", "Broken pipe", "Bad file descriptor"])
def lost_output(request):
    """The options of a process whose standard output fails, and the reason that it should give."""
    reader, writer = os.pipe()
    os.close(reader)
    with open("/dev/full", "w") as full, open(writer, "w") as pipe:
        options = {
            "No space left": {"stdout": full},
            "Broken pipe": {"stdout": pipe},
            "Bad file descriptor": {"preexec_fn": lambda: os.close(1)},
        }
        yield options[request.param], f"cannot write standard output: {request.param}"


def test_standard_output(command, tmp_path, lost_output):
    options, message = lost_output
    (tmp_path / "old.html").write_text("old")
    (tmp_path / "old.npy").write_text("old")
    before = files_in(tmp_path)
    for arguments in (
        ["--help"],
        ["--version"],
        ["info"],
        ["info", "--json"],
        ["run", POOL, "4x4"],
        ["run", POOL, "data.npz", "-o", "old.npy", "--logdir", "logs"],
        ["bench", POOL, "4x4", "--seconds", 0],
        ["bench", POOL, "4x4", "--seconds", 0, "--json"],
        ["explain", POOL, "4x4", "--html", "old.html"],
        ["explain", POOL, "4x4", "--json"],
        ["port", "MaxPool2d(2)", "4x4", "--to", "tf"],
        ["eval", MODEL, "data.npz"],
        ["eval", MODEL, "data.npz", "--json"],
    ):
        assert message in command(*arguments, status=1, **options).stderr, arguments
        assert files_in(tmp_path) == before, arguments


def test_training_keeps_its_epoch_when_standard_output_fails(command, lost_output):
    options, message = lost_output
    for _ in range(2):  # The second time, only the test's result is left to print.
        assert message in command(*TRAIN, "--epochs", 2, "--resume", status=1, **options).stderr
    assert command(*TRAIN, "--epochs", 3, "--resume").stdout.startswith("epoch 3/3")


def test_a_lost_message_costs_no_result(command, tmp_path):
    with open("/dev/full", "w") as full:
        for options in ({"stderr": full}, {"preexec_fn": lambda: os.close(2)}):
            command("run", "MaxPool2d(2)", "data.npz", "-o", "out.npy", **options)
            assert np.load(tmp_path / "out.npy").shape == (8, 1, 2, 2)


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", POOL, "40x40", "-o", "old.npy"],
        ["run", POOL, "40x40", "-o", "old.csv"],
        ["run", "Dropout()", "90x90", "-o", "old.png"],
        ["run", "Dropout()", "90x90", "--logdir", "logs"],
        ["run", POOL, "12x12", "-o", "old.csv", "--save-indices", "new.npy"],
        ["run", "AvgPool2d(4)", "data.npz", "--resize=8", "-o", "old.csv", "--preview", "new.png"],
        ["explain", POOL, "4x4", "--html", "old.html"],
        ["export", MODEL, "-o", "old.onnx"],
    ],
    ids=" ".join,
)
def test_a_file_runs_out_of_room(command, tmp_path, arguments):
    for ending in ("npy", "csv", "png", "html", "onnx"):
        (tmp_path / f"old.{ending}").write_text("old")
    before = files_in(tmp_path)
    assert "File too large" in command(*arguments, status=1, **with_room_for(400)).stderr
    assert files_in(tmp_path) == before


def test_a_full_device(command, tmp_path):
    (tmp_path / "full.npy").symlink_to("/dev/full")
    for arguments in (
        ["run", POOL, "4x4", "-o", "full.npy"],
        ["explain", POOL, "4x4", "--html", "/dev/full"],
        ["export", MODEL, "-o", "/dev/full"],
    ):
        assert "No space left" in command(*arguments, status=1).stderr


@pytest.mark.parametrize("flag", ["--resume", "--overwrite"])
@pytest.mark.parametrize("room", [0, 100, 3000])
def test_training_runs_out_of_room(command, tmp_path, flag, room):
    before = files_in(tmp_path)
    failed = command(*TRAIN, "--epochs", 2, flag, status=1, **with_room_for(room))
    assert "File too large" in failed.stderr
    after = files_in(tmp_path)
    assert {path: after.get(path) for path in before} == before
    assert all(path.name.startswith("events.out") for path in after.keys() - before.keys())
    assert command(*TRAIN, "--epochs", 2, "--resume").stdout.startswith("epoch 2/2")


class Zeros(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(bytes(1000))


def test_a_download_runs_out_of_room(command, tmp_path):
    before = files_in(tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), Zeros) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        mirror = f"http://127.0.0.1:{server.server_port}"
        env = os.environ | {"TRANSOM_MIRROR": mirror, "TRANSOM_CACHE": "cache", "no_proxy": "*"}
        failed = command("run", POOL, "mnist", "--download", status=1, env=env, **with_room_for(9))
    assert "File too large" in failed.stderr
    assert files_in(tmp_path) == before


def test_a_page_does_not_replace_its_source(command, tmp_path):
    before = files_in(tmp_path)
    refused = command("explain", MODEL, "1x1x4x4", "--html", MODEL, status=1)
    assert "would overwrite" in refused.stderr
    assert files_in(tmp_path) == before
