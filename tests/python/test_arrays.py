"""What the operators take and give back, with NumPy alone."""

import gc
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

import transom
import transom.torch as T


def convolved(x, w):
    return np.einsum("nchwij,ocij->nohw", sliding_window_view(x, w.shape[2:], (2, 3)), w)


def pooled(x):
    return sliding_window_view(x, (2, 2), (2, 3))[:, :, ::2, ::2].max(axis=(4, 5))


def read_only(x):
    return np.broadcast_to(x, x.shape)


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


def field_of_records(x):
    records = np.zeros(x.shape, [("value", x.dtype), ("tag", "u1")])
    records["value"] = x
    return records["value"]


def channels_last(x):
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


SHARED = {
    "plain": lambda x: x,
    "channels_last": channels_last,
    "fortran": np.asfortranarray,
    "sliced": lambda x: np.repeat(x, 2, axis=3)[..., ::2],
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "read_only": read_only,
    "dlpack": OnlyDLPack,
    "read_only_dlpack": lambda x: OnlyDLPack(read_only(x)),
    "buffer": memoryview,
}
COPIED = {
    "unaligned": unaligned,
    "field_of_records": field_of_records,
    "other_byte_order": lambda x: x.astype(x.dtype.newbyteorder()),
    "unaligned_dlpack": lambda x: OnlyDLPack(unaligned(x)),
    "lists": lambda x: x.tolist(),
    "list_of_arrays": list,
}


@pytest.mark.parametrize("form", [*SHARED, *COPIED])
def test_any_form_of_array_gives_the_same_result(form, images, weight):
    convert = {**SHARED, **COPIED}[form]
    result = T.conv2d(convert(images), convert(weight))
    assert_array_equal(result, convolved(images, weight), strict=True)
    assert_array_equal(T.max_pool2d(convert(images), 2), pooled(images), strict=True)


@pytest.mark.parametrize("form", SHARED)
def test_numpy_is_not_asked_for_a_copy(form):
    array = SHARED[form](np.ones((1, 4, 500, 500), np.float32))
    T.max_pool2d(array, 500)
    tracemalloc.start()
    T.max_pool2d(array, 500)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000


def test_the_library_makes_no_copy_either():
    # As a copy, this would be four terabytes.
    huge = np.broadcast_to(np.float32(7), (1, 1, 2**20, 2**20))
    assert T.max_pool2d(huge, 1, stride=2**19).tolist() == [[[[7, 7], [7, 7]]]]


def test_the_result_has_the_inputs_memory_format(images, weight):
    assert T.conv2d(images, weight).flags.c_contiguous
    for result in (
        T.conv2d(channels_last(images), weight),
        T.dropout(channels_last(images)),
        *T.max_pool2d(channels_last(images), 2, return_indices=True),
    ):
        assert np.moveaxis(result, 1, -1).flags.c_contiguous


def test_the_result_is_writable_and_outlives_everything(images):
    expected = pooled(images)[1]
    before = sys.getrefcount(images)
    view = T.max_pool2d(images, 2)[1]
    gc.collect()
    assert not T.max_pool2d(images * 0, 2).any()
    assert_array_equal(view, expected)
    assert view.flags.writeable
    assert sys.getrefcount(images) == before


def test_weights_changed_in_place_give_the_new_result(images, weight):
    for _ in range(3):
        assert_array_equal(T.conv2d(images, weight), convolved(images, weight))
        weight[1, 2, 0, 1] += 1


@pytest.mark.parametrize("code", "efdbBhHiIlq")
def test_each_type_is_kept(code, images):
    x = np.abs(images).astype(code)
    assert_array_equal(T.max_pool2d(x, 2), pooled(x), strict=True)


def test_bfloat16_from_ml_dtypes(images):
    x = images.astype(pytest.importorskip("ml_dtypes").bfloat16)
    result = T.max_pool2d(x, 2)
    assert result.dtype == x.dtype
    assert_array_equal(result.astype(np.float32), pooled(images))


def test_lists_take_the_type_of_the_arrays_beside_them():
    assert T.conv2d(np.ones((1, 2, 2)), [[[[0.1]]]], [1]).tolist() == [[[1.1, 1.1], [1.1, 1.1]]]
    assert T.avg_pool2d([[[1, 2]]], (1, 2)).tolist() == [[[1.5]]]
    assert T.max_pool2d([[[2**53 + 1, 0]]], (1, 2)).tolist() == [[[2**53 + 1]]]
    assert T.max_unpool2d([[[5]]], [[[1]]], (1, 2)).tolist() == [[[0, 5]]]
    with pytest.raises(ValueError, match="weight has values that .* uint8 cannot hold"):
        T.conv2d(np.ones((1, 2, 2), np.uint8), [[[[-1]]]])


def test_sizes_may_be_any_kind_of_integer(images):
    for size in (np.int8(2), [2], (2, 2), np.array([2, 2]), np.array(2), range(2, 3)):
        assert_array_equal(T.max_pool2d(images, size, ceil_mode=np.False_), pooled(images))


def test_tf_argmax_is_a_named_pair():
    x = np.arange(8, dtype=np.float32).reshape(2, 2, 2, 1)
    result = transom.tf.max_pool_with_argmax(x, 2, 2, "VALID", "NHWC", np.int32, True)
    assert result.output.ravel().tolist() == [3, 7]
    assert_array_equal(result.argmax.ravel(), np.int32([3, 7]), strict=True)


def test_dropout_is_seeded_and_can_work_in_place():
    x = np.ones((50, 40))
    result = T.dropout(x, 0.75, seed=-3)
    assert set(result.flat) == {0, 4}
    assert not np.array_equal(T.dropout(x), T.dropout(x))
    assert T.dropout(x, training=False) is x
    assert T.dropout([1.0, 2.0], 0).tolist() == [1, 2]
    rows = transom.tf.dropout(x, 0.5, noise_shape=[None, 1], seed=1)
    assert set(rows.sum(axis=1)) == {0, 80}
    assert T.dropout(x, 0.75, inplace=True, seed=-3) is x
    assert_array_equal(x, result)


X = np.ones((1, 4, 4, 4), np.float32)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: T.max_pool2d(X, 0), ValueError, "max_pool2d: kernel_size must be at least 1"),
        (lambda: T.max_pool2d(X, 2**70), ValueError, "kernel_size must fit in 64 bits"),
        (lambda: T.max_pool2d(X, [1] * 99), ValueError, "kernel_size has 99 items"),
        (lambda: T.max_pool2d(X, 2.0), TypeError, "kernel_size must be an integer .* but is 2.0"),
        (lambda: T.max_pool2d(X, "2"), TypeError, "kernel_size"),
        (lambda: T.max_pool2d(X, (2, None)), TypeError, "kernel_size"),
        (lambda: T.max_pool2d(X, 2, ceil_mode="False"), TypeError, "True or False"),
        (lambda: T.max_pool2d(None, 2), TypeError, "input must be an array.* but is None"),
        (lambda: T.max_pool2d("x.npy", 2), TypeError, "is of type str"),
        (lambda: T.max_pool2d({}, 2), TypeError, "is of type dict"),
        (lambda: T.max_pool2d([[[1], [1, 2]]], 1), ValueError, "rows of equal length"),
        (lambda: T.max_pool2d(X > 0, 2), TypeError, "input is bool"),
        (lambda: T.max_pool2d(X * 1j, 2), TypeError, "input is complex64"),
        (lambda: T.max_pool2d(np.ma.masked_equal(X, 1), 2), TypeError, "mask"),
        (lambda: T.conv2d(X, X.astype(np.float64)), TypeError, "weight is float64"),
        (lambda: T.conv2d(X, None), TypeError, "weight must be an array"),
        (lambda: T.conv2d(X, X, padding=10**6), ValueError, "memory"),
        (lambda: T.adaptive_avg_pool2d(X, (1, 2, 3)), ValueError, "output_size"),
        (lambda: T.dropout(X, "0.5"), TypeError, "p must be a number"),
        (lambda: T.dropout(read_only(X), inplace=True), ValueError, "read-only"),
        (lambda: transom.tf.conv2d(X, X, 1, 1), TypeError, "padding must be 'SAME'"),
        (lambda: transom.tf.conv2d(X, X, 1, [[1, 1]] * 2), ValueError, "a pair for each axis"),
        (lambda: transom.set_num_threads(0), ValueError, "from 1 to 256"),
        (lambda: transom.set_num_threads(1.5), TypeError, "an integer"),
    ],
)
def test_bad_input_names_the_argument(call, error, message):
    with pytest.raises(error, match=message):
        call()


LONG = "many\nlines " * 100_000


@pytest.mark.parametrize(
    "call",
    [
        lambda: T.conv2d(X, X, padding=LONG),
        lambda: T.conv2d(X, X, padding_mode=LONG),
        lambda: T.conv2d(X, X, stride=[[[[[["x" * 99] * 6] * 6] * 6] * 6] * 6] * 2),
        lambda: T.conv2d(X, X, groups=np.eye(2)),
        lambda: T.conv2d(LONG.encode(), X),
        lambda: T.max_pool2d(np.zeros(1, [(f"f{i}", "f4") for i in range(999)]), 2),
        lambda: transom.tf.conv2d(X, X, 1, LONG),
        lambda: transom.tf.conv2d(X, X, 1, "SAME", LONG),
        lambda: transom.tf.max_pool_with_argmax(X, 1, 1, "SAME", output_dtype=LONG),
    ],
)
def test_a_message_quotes_at_most_a_line(call):
    with pytest.raises((TypeError, ValueError)) as error:
        call()
    assert len(str(error.value)) < 300 and "\n" not in str(error.value)


def test_the_cpu_keeps_float32_where_tf32_is_allowed(images, weight):
    images += np.float32(2**-12)  # TF32 has too few bits for this.
    nhwc, hwio = images.transpose(0, 2, 3, 1), weight.transpose(2, 3, 1, 0)
    assert_array_equal(T.conv2d(images, weight, allow_tf32=True), convolved(images, weight))
    for call in (
        lambda **tf32: T.conv2d(channels_last(images), weight, weight[:, 0, 0, 0], 2, **tf32),
        lambda **tf32: T.conv_transpose2d(images[0], weight[:3], stride=2, **tf32),
        lambda **tf32: transom.tf.conv2d(nhwc, hwio, 2, "SAME", **tf32),
        lambda **tf32: transom.tf.depthwise_conv2d(nhwc, hwio, 1, "SAME", **tf32),
        lambda **tf32: transom.tf.conv2d_transpose(nhwc, hwio[..., :3], nhwc.shape, 1, **tf32),
    ):
        assert_array_equal(call(allow_tf32=True), call(), strict=True)
        assert call(allow_tf32=True).strides == call().strides


@pytest.mark.parametrize("takes_streams", [True, False])
def test_a_gpu_array_is_asked_for_a_stream_unless_it_refuses(takes_streams, images):
    streams = []

    class Producer:
        """Says that it is on a GPU, but exports memory that this machine can read."""

        def __dlpack_device__(self):
            return 2, 0

        def __dlpack__(self, *, stream=None):
            if stream is not None and not takes_streams:
                raise RuntimeError("as TensorFlow does")
            streams.append(stream)
            return images.__dlpack__()

    assert_array_equal(T.max_pool2d(Producer(), 2), pooled(images))
    assert streams == [1 if takes_streams else None]
