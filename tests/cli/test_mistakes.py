"""A newcomer's mistakes get a message that shows the way out."""

import io
import tarfile
import zipfile

import numpy as np
import pytest
from PIL import Image

POOL = "MaxPool2d(2)"


@pytest.mark.parametrize(
    ("arguments", "status", "advice"),
    [
        ([POOL, "4x4"], 2, "no command: start with one of run, bench"),
        (["run", POOL, "1", "2", "3"], 2, "no '1' or '2': put quotes"),
        (["run", POOL, "4x4", "--batch_size", "2"], 2, "run has no option --batch_size"),
        (["run", POOL, "4x4", "--batches", "1.5"], 2, "a whole number of 1 or more"),
        (["run", POOL, "4x4", "--threads", "999"], 2, "from 1 to 256"),
        (["run", POOL, "(1, 3, 8, 8)"], 1, "for a shape, write 1x3x8x8"),
        (["run", POOL, "a.tga"], 1, "no PNG, JPEG, WebP"),
        (["run", POOL, "a.xlsx"], 1, "as CSV"),
    ],
)
def test_the_message(command, tmp_path, arguments, status, advice):
    Image.new("RGB", (2, 2)).save(tmp_path / "a.tga")
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w") as workbook:
        workbook.writestr("xl/workbook.xml", "<workbook/>")
    assert advice in command(*arguments, status=status).stderr


def test_an_archive_from_a_pipe(command):
    arrays = io.BytesIO()
    np.savez(arrays, np.zeros((2, 2)))
    piped = {"input": arrays.getvalue().decode("latin-1"), "encoding": "latin-1"}
    assert "name the file" in command("run", POOL, "-", status=1, **piped).stderr


def test_an_archive_gives_each_image_once_or_says_why_not(command, tmp_path):
    with tarfile.open(tmp_path / "updated.tar", "w") as archive:
        for level in (0, 255):
            Image.new("L", (2, 2), level).save(tmp_path / "a.png")
            archive.add(tmp_path / "a.png", "a.png")
    command("run", POOL, "updated.tar", "-o", "out.npy")
    assert np.load(tmp_path / "out.npy").tolist() == [[[[1]]] * 3]

    (tmp_path / "hard.png").hardlink_to(tmp_path / "a.png")
    (tmp_path / "soft.png").symlink_to("a.png")
    for link in ("hard.png", "soft.png"):
        with tarfile.open(tmp_path / "linked.tar", "w") as archive:
            for name in ("a.png", link):
                archive.add(tmp_path / name, name)
        assert f"{link} is a link" in command("run", POOL, "linked.tar", status=1).stderr
