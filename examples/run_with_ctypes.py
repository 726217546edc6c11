"""Runs a model through the C interface, as a binding for any language would.

python run_with_ctypes.py LIBDIR/libtransom.so.0 MODEL.onnx INPUT.npy OUTPUT.npy
"""

import ctypes
import sys
from ctypes import POINTER, byref, c_char_p, c_float, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np

FLOAT32 = 0


class Tensor(ctypes.Structure):
    _fields_ = [
        ("dtype", c_int32),
        ("rank", c_int32),
        ("shape", c_int64 * 8),
        ("data", POINTER(c_float)),
        ("owner", c_void_p),
    ]


def main(library_path: str, model_path: str, input_path: str, output_path: str) -> None:
    library = ctypes.CDLL(library_path)
    library.transom_last_error.restype = c_char_p

    def check(status: int) -> None:
        if status != 0:
            sys.exit(library.transom_last_error().decode(errors="replace"))

    content = Path(model_path).read_bytes()
    model = c_void_p()
    check(library.transom_load_bytes(content, c_size_t(len(content)), None, byref(model)))

    array = np.ascontiguousarray(np.load(input_path), np.float32)
    given = Tensor(FLOAT32, array.ndim, array.shape, array.ctypes.data_as(POINTER(c_float)))
    result = Tensor()
    check(library.transom_run(model, byref(given), c_size_t(1), byref(result), c_size_t(1)))
    if result.dtype != FLOAT32:
        sys.exit("the model's output is not float32")
    np.save(output_path, np.ctypeslib.as_array(result.data, result.shape[: result.rank]))

    library.transom_tensor_free(byref(result))
    library.transom_model_free(model)


if __name__ == "__main__":
    if len(sys.argv) != 5:
        sys.exit(__doc__)
    main(*sys.argv[1:])
