"""Input that claims, or unpacks to, more than can be held is refused, with the limit named."""

import gzip
import io
import json
import os
import resource
import struct
import tarfile
import zipfile
import zlib

import numpy as np
import pytest
from PIL import Image

POOL = "MaxPool2d(1)"
NET = "Sequential(Flatten(), Linear(1, 2))"
MEMORY = "limit of 1.0 GiB, set by ulimit -v"
HUGE = 10**11


@pytest.fixture
def capped(command):
    """Runs `transom` with 1 GiB of addresses. The time limit only catches work that never ends."""

    def run(*arguments, status=1, **options):
        return command(
            *arguments,
            status=status,
            timeout=30,
            env=os.environ | {"OMP_NUM_THREADS": "2"},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30)),
            **options,
        )

    return run


def npy(shape):
    file = io.BytesIO()
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue()


def idx(*sizes):
    return struct.pack(f">HBB{len(sizes)}I", 0, 8, len(sizes), *sizes)


def safetensors(header):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text


def entry(shape, size):
    return {"dtype": "U8", "shape": shape, "data_offsets": [0, size]}


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(side, extra=b""):
    """Has the data of one white pixel."""
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(b"\0\xff"))
    return b"\x89PNG\r\n\x1a\n" + header + extra + pixels + chunk(b"IEND", b"")


def jpeg(side, frame=b"\xff\xc0", extra=b""):
    """Has the data of one white pixel. The frame's marker says how that is coded."""
    file = io.BytesIO()
    Image.new("L", (1, 1), 255).save(file, "JPEG")
    before, after = file.getvalue().split(b"\xff\xc0")
    return before + extra + frame + after[:3] + struct.pack(">HH", side, side) + after[7:]


def tar_header(name, size):
    member = tarfile.TarInfo(name)
    member.size = size
    return member.tobuf(tarfile.GNU_FORMAT)


def tar_of(*members):
    return b"".join(tar_header(n, len(b)) + b + bytes(-len(b) % 512) for n, b in members)


def zip_claiming(size, members=1, padding=0):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("padding", bytes(padding), zipfile.ZIP_STORED)
        for index in range(members):
            with archive.open(f"{index}.png", "w", force_zip64=True) as member:
                member.write(png(1))
            claim = archive.filelist[-1]
            claim.file_size = size
            file.seek(claim.header_offset)
            file.write(claim.FileHeader(zip64=True))
    return file.getvalue()


def gzip_of_zeros(start, mebibytes):
    return gzip.compress(start) + gzip.compress(bytes(1 << 20)) * mebibytes


FILES = {
    "claim.npy": (lambda: npy((HUGE // 4,)), "promises 25000000000 float32"),
    "overflow.npy": (lambda: npy((1 << 32, 1 << 32)), "more than 2^63 elements"),
    "rank.npy": (lambda: npy((1,) * 9), "at most 8 axes"),
    "header.npy": (lambda: npy((1,) * 4000), "limit of 10000 bytes"),
    "claim.idx": (lambda: idx(10**5, 1000, 1000), "promises 100000x1000x1000"),
    "rank.idx": (lambda: idx(*[1] * 9), "limit of 8"),
    "claim.gz": (lambda: gzip.compress(idx(10**5, 1000, 1000)), "cannot hold"),
    "unpacks.gz": (lambda: gzip_of_zeros(idx(5000, 1024, 1024), 5000), "limit of 4 GiB"),
    "memory.gz": (lambda: gzip_of_zeros(idx(2000, 1024, 1024), 2000), MEMORY),
    "surplus.gz": (lambda: gzip_of_zeros(idx(1, 1, 1), 5000), "too long"),
    "claim.safetensors": (lambda: safetensors({"a": entry([HUGE], HUGE)}), f"promises {HUGE}"),
    "header.safetensors": (lambda: struct.pack("<Q", 1 << 31) + b"{}", "limit of 100000000"),
    "sizes.safetensors": (lambda: safetensors({"a": entry([1] * 10**6, 1)}), "limit of 100 JSON"),
    "nested.safetensors": (lambda: safetensors({"a": [[[[]]]]}), "nested deeper"),
    "pixels.png": (lambda: png(316_228), "limit of 268435456 pixels"),
    "claim.png": (lambda: png(16_000), "cannot hold 16000x16000"),
    "pixels.jpg": (lambda: jpeg(65_000), "limit of 268435456 pixels"),
    "claim.jpg": (lambda: jpeg(16_000), "cannot hold 16000x16000"),
    "arithmetic.jpg": (lambda: jpeg(16_000, b"\xff\xc9"), "cannot hold 16000x16000"),
    "claim/test_batch": (lambda: b"\x80\x04\x8e" + struct.pack("<Q", HUGE), f"{HUGE} more bytes"),
    "long/test_batch": (lambda: b"\x80\x02" + b"]" * 5_000_000, "limit of 4000000 operations"),
    "claim.zip": (lambda: zip_claiming(HUGE), "limit of 4 GiB"),
    "claim.npz": (lambda: zip_claiming(HUGE), "limit of 4 GiB"),
    "many.zip": (lambda: zip_claiming(10**8, 1000, 5 * 10**6), "limit of 4 GiB"),
    "memory.zip": (lambda: zip_claiming(10**8, 30, 5 * 10**6), MEMORY),
    "claim.tar": (lambda: tar_header("a.png", HUGE), "limit of 4 GiB"),
    "unpacks.tar.gz": (lambda: gzip_of_zeros(tar_header("a", 5000 << 20), 5000), "limit of 4 GiB"),
    "memory.tar.gz": (lambda: gzip_of_zeros(tar_header("a.png", 2000 << 20), 2000), MEMORY),
    "many.tar.gz": (lambda: gzip_of_zeros(tar_header("a", 200 << 20), 200) * 30, "limit of 200 to"),
    "wanted.tar.gz": (
        lambda: gzip_of_zeros(tar_header("a.png", 600 << 20), 600),
        "limit of 200 to",
    ),
    "twice.tar.gz": (
        lambda: gzip.compress(gzip_of_zeros(tar_header("a", 4000 << 20), 4000)),
        "limit of 1032 times its own size",
    ),
    "deep.tar": (lambda: tar_of(("a/" * 2000 + "a.png", png(1))), "limit of 32 folders"),
    "name.tar": (lambda: tar_of(("a" * 10**5 + ".png", png(1))), "limit of 4096 bytes"),
    "nested.txt": (lambda: b"[" * 10**6, "limit of 7"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_small_file_cannot_ask_for_much(capped, tmp_path, name):
    make, cause = FILES[name]
    path = tmp_path / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(make())
    message = capped("run", POOL, name).stderr
    assert name in message
    assert cause in message


@pytest.mark.parametrize(("name", "cause"), [("a.txt", "limit of 256 MiB"), ("a.npy", MEMORY)])
def test_a_large_file(capped, tmp_path, name, cause):
    with open(tmp_path / name, "wb") as file:
        file.truncate(HUGE)
    message = capped("run", POOL, name).stderr
    assert name in message
    assert cause in message


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", POOL, "/dev/zero"],
        ["run", POOL, "-"],
        ["run", "/dev/zero", "4x4"],
        ["run", "F.conv2d(x, w)", "4x4", "--weights", "/dev/zero"],
        ["run", NET, "4x4", "--weights", "/dev/zero"],
        ["run", POOL, "4x4", "--labels", "/dev/zero"],
    ],
    ids=" ".join,
)
def test_an_endless_stream(capped, arguments):
    with open("/dev/zero", "rb") as zeros:
        assert "limit of 256 MiB" in capped(*arguments, stdin=zeros).stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", POOL, "100000x100000x100000"], MEMORY),
        (["run", POOL, "1x1x20000x20000"], MEMORY),
        (["bench", POOL, "100000x100000x100000"], MEMORY),
        (["run", POOL, "4294967296x4294967296"], "more than 2^63 elements"),
        (["run", POOL, "x".join("1" * 9)], "at most 8 axes"),
        (["run", "F.conv2d(x, w)", "4x4", "--weights", "100000x100000x3x3"], MEMORY),
        (["run", "F.conv2d(x, w, b)", "4x4", "--weights", "1", "--bias", str(HUGE)], MEMORY),
        (["run", POOL, "one.png", "--resize", "16000"], MEMORY),
        (["run", POOL, "one.png", "--resize", "100000"], "limit of 268435456 pixels"),
        (["run", POOL, "one.png", "--resize", "1x100000000"], MEMORY),
        (["run", POOL, "one.png", "--augment=flip", f"--batch-size={HUGE}"], "limit of 1000000"),
        (["run", POOL, "one.png", "--augment=flip", "--batch-size=10000", "--resize=500"], MEMORY),
        (["run", POOL, "many.idx", "--resize=500", f"--batch-size={2**63 - 1}"], MEMORY),
        (["run", POOL, "many.idx", "--resize=500", "--batch-size=1", "-o", "all.npy"], MEMORY),
        (["train", NET, "many.npz", "--out=o", "--resize=100000"], "limit"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_a_huge_argument(capped, tmp_path, arguments, cause):
    (tmp_path / "one.png").write_bytes(png(1))
    (tmp_path / "many.idx").write_bytes(idx(10_000, 1, 1) + bytes(10_000))
    np.savez(tmp_path / "many.npz", x_train=np.zeros((2, 1, 1), np.uint8), y_train=[0, 1])
    refused = capped(*arguments)
    assert cause in refused.stderr
    assert refused.stdout == ""


def test_a_huge_batch_size_takes_what_there_is(capped, tmp_path):
    (tmp_path / "two.idx").write_bytes(idx(2, 1, 1) + b"\0\xff")
    for images in ("two.idx", "2x1x1x1"):
        capped("run", POOL, images, "--batch-size", 2**63 - 1, "-o", "out.npy", status=0)
        assert np.load(tmp_path / "out.npy").shape == (2, 1, 1, 1)


def test_an_empty_array_is_one_batch(capped, tmp_path):
    (tmp_path / "empty.npy").write_bytes(npy((HUGE, 1, 1, 0)))
    shown = capped("run", "Flatten()", "empty.npy", "--batch-size", 1, status=0).stdout
    assert shown == f"{HUGE}x0 float32, empty\n"


def test_what_a_picture_carries_beside_its_pixels_costs_nothing(capped, tmp_path):
    text = chunk(b"zTXt", b"note\0\0" + zlib.compress(b"a" * 7_000_000))
    (tmp_path / "texts.png").write_bytes(png(1, text * 900))
    (tmp_path / "markers.jpg").write_bytes(jpeg(1, extra=b"\xff\xe1\0\x02" * 10**6))
    for name in ("texts.png", "markers.jpg"):
        assert capped("run", POOL, name, status=0).stdout == "1\n"


def test_many_tensors_take_time_in_proportion(capped, tmp_path):
    header = {str(index): entry([0], 0) for index in range(200_000)}
    (tmp_path / "many.safetensors").write_bytes(safetensors(header))
    assert "holds 200000 tensors" in capped("run", POOL, "many.safetensors").stderr
