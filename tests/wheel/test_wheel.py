"""The self-contained wheel, which TRANSOM_WHEEL names and this Python has installed."""

import hashlib
import http.server
import os
import re
import signal
import subprocess
import sys
import tarfile
import threading
import zipfile
from pathlib import Path

import pytest

WHEEL = Path(os.environ["TRANSOM_WHEEL"])
COMMAND = Path(sys.executable).with_name("transom")
PICTURES = Path(__file__).parents[1] / "fuzz/inputs/picture"
# Each is under a permissive licence, but for libexif's LGPL. Read a library's before adding it.
CARRIED = {
    *("fmt", "hwy", "transom_unused", "archive", "bz2", "lz4", "lzma", "zstd", "deflate"),
    *("png16", "jpeg", "gif", "exif", "tiff", "Lerc", "webp", "webpdemux", "sharpyuv"),
}


@pytest.fixture
def command(tmp_path):
    def run(*arguments, status=0, **variables):
        env = os.environ | {"TRANSOM_CACHE": "cache", "no_proxy": "*"} | variables
        line = [COMMAND, "run", "MaxPool2d(1)", *arguments]
        done = subprocess.run(line, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    return run


def test_it_is_under_10_mb():
    assert WHEEL.stat().st_size < 10_000_000


def test_it_carries_only_known_libraries_and_their_licences():
    names = zipfile.ZipFile(WHEEL).namelist()
    assert set(re.findall(r"transom\.libs/lib(\w+)", "\n".join(names))) <= CARRIED
    assert any("/licenses/libexif" in name for name in names)


@pytest.mark.parametrize("name", ["lzw.tif", "alpha.webp", "turned.jpg", "transparent.gif"])
def test_the_command_reads_pictures(command, name):
    assert "wrote out.png" in command(PICTURES / name, "-o", "out.png")


def test_the_command_reads_archives(command, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(PICTURES / "turned.png", "cat/1.png")
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as archive:
        archive.add(PICTURES / "turned.png", "cat/1.png")
    for name in ("a.zip", "a.tar.gz"):
        assert "wrote out.npy" in command(name, "-o", "out.npy")


def test_ctrl_c_ends_the_command(tmp_path):
    os.mkfifo(tmp_path / "input")
    process = subprocess.Popen(
        [COMMAND, "run", "ReLU()", tmp_path / "input"],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    with open(tmp_path / "input", "w"):
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=20) == -signal.SIGINT


BODY = bytes(range(256)) * 1000


@pytest.mark.parametrize(
    ("code", "length", "message"),
    [
        (200, len(BODY), f"has the MD5 checksum {hashlib.md5(BODY).hexdigest()}, not"),
        (200, len(BODY) + 5, "closed with 5 bytes remaining"),
        (404, len(BODY), "404"),
    ],
)
def test_a_download_is_checked(command, tmp_path, code, length, message):
    class Mirror(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(code)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(BODY)

    with http.server.HTTPServer(("127.0.0.1", 0), Mirror) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        mirror = f"http://127.0.0.1:{server.server_port}"
        assert message in command("mnist", "--download", status=1, TRANSOM_MIRROR=mirror)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []
