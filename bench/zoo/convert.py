"""ncnn's and LiteRT's forms of an ONNX file, for one image, made once and kept beside it."""

import shutil
import subprocess
import tempfile
from importlib.metadata import distribution
from pathlib import Path

from zoo.catalogue import Network
from zoo.contestants import Failure

ROOT = Path(__file__).parents[2]


def _to_ncnn(shape: str) -> list[str]:
    pnnx = distribution("pnnx").locate_file("pnnx/pnnx")
    return [str(pnnx), "model.onnx", f"inputshape=[{shape}]", "fp16=0"]


def _to_litert(shape: str) -> list[str]:
    prefix = subprocess.check_output([ROOT / "scripts/rivals", "onnx2tf"], text=True).strip()
    # It starts its simplifier by name.
    path = f"PATH={prefix}/bin"
    return ["env", path, "onnx2tf", "-i", "model.onnx", "-o", ".", "-ois", f"x:{shape}"]


# The converter's command, and the suffix under which each file that it writes is kept.
CONVERTERS = {
    "ncnn": (_to_ncnn, {"model.ncnn.param": ".ncnn.param", "model.ncnn.bin": ".ncnn.bin"}),
    "LiteRT": (_to_litert, {"model_float32.tflite": ".tflite"}),
}


def convert(rival: str, network: Network, model: Path) -> None:
    """A failure is kept too, in NAME.RIVAL.failed, since finding it out again takes long."""
    if rival not in CONVERTERS:
        return
    command, files = CONVERTERS[rival]
    failed = model.with_suffix(f".{rival.lower()}.failed")
    if failed.exists():
        raise Failure(f"the model does not convert; delete {failed} to try again")
    if all(model.with_suffix(suffix).exists() for suffix in files.values()):
        return
    line = command(",".join(map(str, (1, network.channels, *network.size))))
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copy(model, Path(scratch, "model.onnx"))
        done = subprocess.run(line, cwd=scratch, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        if done.returncode or not all(Path(scratch, name).exists() for name in files):
            failed.write_bytes(done.stdout)
            raise Failure(f"the model does not convert; {failed} says why")
        for name, suffix in files.items():
            shutil.move(Path(scratch, name), model.with_suffix(suffix))
