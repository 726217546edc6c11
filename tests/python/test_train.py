"""`transom.train` on arrays and folders. Keras is the judge of its own layers' settings."""

import signal

import numpy as np
import pytest

import transom

NET = "Conv2d(4, 3)\nReLU()\nFlatten()\nLinear(3)"


@pytest.fixture
def data():
    """Noise with a brighter band of rows, whose place is the class."""
    labels = np.arange(48) % 3
    images = np.random.default_rng(0).integers(0, 160, (48, 9, 9, 1), np.uint8)
    images[labels[:, None] == np.arange(9) // 3] += 90
    return images, labels


def train(*arguments, **options):
    return transom.train(*arguments, **{"batch_size": 8, "verbose": False} | options)


def test_arrays_train_a_model_that_names_its_classes(data):
    images, labels = data
    words = np.array(["top", "middle", "bottom"])[labels]
    model, history = train(NET, (images, words), lr=0.01, validation_data=(images[:6], words[:6]))
    assert [each.epoch for each in history] == [1, 2, 3, 4, 5]
    assert history[-1].val_accuracy == 1
    guesses = model(model.prepare(images)).argmax(1)
    assert (np.array(["bottom", "middle", "top"])[guesses] == words).all()


def test_floats_and_one_hot_labels_give_the_same_model(data):
    images, labels = data
    floats = images.transpose(0, 3, 1, 2).astype("f") / 255
    plain, _ = train(NET, data, epochs=1, optimizer="sgd")
    other, _ = train(NET, (floats, np.eye(3)[labels]), epochs=1, optimizer="sgd")
    np.testing.assert_allclose(plain(floats), other(floats), atol=1e-5)
    with pytest.raises(ValueError, match="from 0 to 1"):
        train(NET, (floats * 255, labels))


def test_a_loaded_model_is_fine_tuned_as_a_copy(data):
    images, labels = data
    first, _ = train(NET, data, epochs=1)
    second, _ = train(first, (images, np.where(labels == 0, "top", "other")), freeze=True)
    before, after = (model.state_dict((1, 1, 9, 9)) for model in (first, second))
    np.testing.assert_array_equal(before["0.weight"], after["0.weight"])
    assert (len(before["3.bias"]), len(after["3.bias"])) == (3, 2)


def test_ctrl_c_saves_a_run_that_resumes(data, tmp_path, request):
    # A job in the background begins with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    def press(_):
        signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        train(NET, data, out=tmp_path / "broken", on_epoch=press)
    _, history = train(NET, data, out=tmp_path / "broken", resume=True)
    assert history[0].epoch == 2
    train(NET, data, out=tmp_path / "whole")
    whole, broken = (tmp_path / run / "model.safetensors" for run in ("whole", "broken"))
    assert whole.read_bytes() == broken.read_bytes()
    with pytest.raises(ValueError, match="is read by this run"):
        train(whole, data, out=whole.parent, overwrite=True)


def test_a_live_module_keeps_what_requires_no_gradient(data):
    nn = pytest.importorskip("torch").nn
    module = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(196, 7))
    module[0].bias.requires_grad = False
    weights = train(module, data, epochs=1)[0].state_dict((1, 1, 9, 9))
    np.testing.assert_array_equal(weights["0.bias"], module[0].bias)
    assert (weights["0.weight"] != module[0].weight.detach().numpy()).any()
    assert weights["3.weight"].shape == (3, 196)


def test_regularisers_frozen_layers_and_a_sigmoid_train_as_in_keras(data):
    keras = pytest.importorskip("keras")
    layers, regularizers = keras.layers, keras.regularizers
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((9, 9, 1)),
            layers.Conv2D(4, 3, kernel_regularizer="l2", bias_regularizer=regularizers.L1(0.02)),
            layers.BatchNormalization(trainable=False, moving_mean_initializer="uniform"),
            layers.Conv2D(
                4, 3, activation="tanh", activity_regularizer=regularizers.L1L2(0.002, 0.01)
            ),
            layers.Conv2D(2, 1, trainable=False, kernel_regularizer="l1"),
            layers.BatchNormalization(gamma_regularizer=regularizers.L2(0.1)),
            layers.Flatten(),
            layers.Dense(1, activation="sigmoid", kernel_regularizer=regularizers.L1L2(0.01, 0.03)),
        ]
    )
    images, labels = data[0], data[1] % 2
    ours, _ = train(model, (images, labels), epochs=3, batch_size=48, optimizer="sgd", lr=0.05)
    model.compile(keras.optimizers.SGD(0.05, 0.9), "binary_crossentropy", run_eagerly=True)
    x = images.astype("f") / 255
    for _ in range(3):
        model.train_on_batch(x, labels)
    np.testing.assert_allclose(ours(x), model(x), atol=1e-5)


@pytest.mark.parametrize(
    "initializer",
    [
        "HeNormal()",
        "GlorotNormal()",
        "LecunNormal()",
        "RandomNormal(1, 0.2)",
        "TruncatedNormal(stddev=0.3)",
        "VarianceScaling(2.0, 'fan_out', 'untruncated_normal')",
    ],
)
def test_initialisers_have_kerass_distributions(initializer):
    keras = pytest.importorskip("keras")
    keras.utils.set_random_seed(0)
    theirs = np.asarray(eval(initializer, vars(keras.initializers).copy())((3, 3, 50, 200)))
    model = transom.load(f"Conv2D(200, 3, kernel_initializer={initializer})")
    ours = model.state_dict((1, 3, 3, 50))["0.weight"]
    # Of 90,000 draws, the outer two quantiles vary by 0.016 deviations.
    shares = [0.005, 0.1, 0.5, 0.9, 0.995]
    np.testing.assert_allclose(
        np.quantile(ours, shares), np.quantile(theirs, shares), atol=0.08 * theirs.std()
    )


def test_masks_in_any_form_give_the_same_segmenter(data):
    images = data[0]
    masks = (images[..., 0] > 80).astype(np.int64) + (images[..., 0] > 160)
    net = "Conv2d(8, 1)\nReLU()\nConv2d(2, 1)"
    forms = masks, masks.astype(np.uint8)[:, None], np.eye(3, dtype="f")[masks]
    options = {"lr": 0.1, "epochs": 10, "mean": 0.4, "std": 0.1}
    runs = [train(net, (images, form), validation_data=(images, form), **options) for form in forms]
    assert len({history[-1].loss for _, history in runs}) == 1
    model, history = runs[0]
    guessed = model(model.prepare(images)).argmax(1)
    ious = [
        ((guessed == c) & (masks == c)).sum() / ((guessed == c) | (masks == c)).sum()
        for c in range(3)
    ]
    assert history[-1].val_iou == pytest.approx(np.mean(ious), abs=1e-3)
    assert history[-1].val_iou > 0.9


def test_target_pictures_are_learnt(data):
    pairs = data[0], 255 - data[0]
    model, history = train("Conv2d(1, 1)\n", pairs, validation_data=pairs, lr=0.1, epochs=15)
    errors = (model(model.prepare(pairs[0])).clip(0, 1)[:, 0] - pairs[1][..., 0] / 255) ** 2
    psnr = np.mean(-10 * np.log10(errors.mean((1, 2))))
    assert history[-1].val_psnr == pytest.approx(psnr, abs=0.01)
    assert psnr > 25


def test_a_trained_model_is_saved_and_exported(data, tmp_path):
    net = "Conv2d(4, 3)\nBatchNorm2d()\nFlatten()\nLinear(3)"
    model, _ = train(net, data, epochs=1, mean=0.3, class_names=["a", "b", "c"])
    x = model.prepare(data[0])
    model.save(tmp_path / "a.safetensors")
    saved = transom.load(tmp_path / "a.safetensors")
    assert saved.card == model.card
    np.testing.assert_array_equal(saved(x), model(x))
    with pytest.raises(ValueError, match=r"must end in \.safetensors"):
        model.save(tmp_path / "a.onnx")
    model.export(tmp_path / "a.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "a.onnx")
    (theirs,) = session.run(None, {session.get_inputs()[0].name: x})
    np.testing.assert_allclose(theirs, model(x), atol=1e-5)


def test_no_option_is_ignored(data):
    images, labels = data
    names = ["top", "middle", "bottom"]
    named = images, np.array(names)[labels]
    assert train(NET, named, class_names=names, epochs=1)[0].card.class_names == tuple(names)
    with pytest.raises(ValueError, match="lacks the labels"):
        train(NET, named, class_names=["a", "b", "c"])
    with pytest.raises(ValueError, match='for schedule="step"'):
        train(NET, data, gamma=0.5)
    with pytest.raises(ValueError, match="would do nothing"):
        train(NET, data, freeze=True, body_lr=0.1)


def test_negative_pixels_are_never_a_class(data):
    images = data[0][..., 0]
    with pytest.raises(ValueError, match="only one class"):
        train("Conv2d(1, 2, 1)", (images, np.where(images > 128, 0, -100)))
    masks = (images > 128).astype(int)
    masks[0][masks[0] == 1] = -100
    background = images[:2], np.zeros_like(masks[:2])
    model, history = train("Conv2d(1, 2, 1)", (images, masks), validation_data=background)
    assert model.card.class_names == ("0", "1")
    assert history[-1].val_iou is not None


def test_a_segmenter_does_not_become_an_autoencoder(data, capsys):
    images = data[0].repeat(3, 3)
    model, _ = train("Conv2d(3, 3, 1)", (images, images[..., 0] // 90), epochs=1)
    with pytest.raises(ValueError, match="needs a mask for each image"):
        train(model, (images, data[1]))
    train("Conv2d(3, 3, 1)", (images, data[1]), epochs=1, verbose=True)
    assert "the labels are not used" in capsys.readouterr().err
