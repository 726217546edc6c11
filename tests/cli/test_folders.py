"""Folders as people download them give their real classes, or a refusal that says why."""

import json
import re
import shutil

import pytest

NET = "Sequential(Flatten(), Linear(2))"
TRAIN = ["train", NET, "data", "--out", "run", "--epochs", 1]


def pets(*places):
    return [
        f"data/{place}/{pet}/{i}.png" for place in places for pet in ("cat", "dog") for i in "12"
    ]


@pytest.mark.parametrize(
    ("files", "has"),
    [
        (pets("training_set", "test_set"), {"test"}),
        (
            pets("seg_train/seg_train", "seg_test/seg_test") + ["data/seg_pred/seg_pred/1.png"],
            {"test", "stray"},
        ),
        (pets("train", "eval"), {"test"}),
        (pets("train/train"), set()),
        (pets("Training Data", "Validation Data"), {"val"}),
        (pets("train", "valid", "test"), {"val", "test"}),
        (pets("x/x/trainSet", "x/x/dev"), {"val"}),
        (pets("train") + ["data/samples/1.png"], {"stray"}),
        (pets("train", "extra"), {"stray"}),
        (pets("set/train", "set/test") + ["data/figures/1.png"], {"test", "stray"}),
        (pets("train", "test", "copy/train", "copy/test"), {"test", "stray"}),
        (pets(".", "data"), {"stray"}),
        (pets("train") + ["data/test/1.png", "data/test/2.png"], set()),
        (pets("train") + ["data/test/unknown/1.png", "data/val/images/1.png"], set()),
    ],
)
def test_splits_are_not_classes(put, command, files, has):
    put(*files)
    done = command(*TRAIN)
    assert "4 images of 2x2, 2 classes\nclasses: cat, dog\n" in done.stderr
    assert ("validation loss" in done.stdout) == ("val" in has)
    assert ("test: loss" in done.stdout) == ("test" in has)
    assert bool(re.search(r"passed over \d pictures? outside", done.stderr)) == ("stray" in has)
    assert "split`" not in done.stderr
    assert "--split" not in done.stderr


@pytest.mark.parametrize(
    "classes",
    [["car", "train"], ["ant", "bullet_train", "cat", "test_tube"], ["bus", "car", "train"]],
)
def test_classes_may_be_named_like_splits(put, command, classes):
    put(*(f"data/{name}/1.png" for name in classes))
    assert f"classes: {', '.join(classes)}\n" in command("run", "ReLU()", "data").stderr


@pytest.mark.parametrize(
    ("files", "shown"),
    [
        (pets("2019", "2020"), "2019/, 2020/, which have the same sub-folders (cat/, dog/)"),
        ([f"data/{pet}/{split}/1.png" for pet in "ab" for split in ("train", "test")], "a/, b/"),
        (pets("train", "a", "b"), "a/, b/, train/ could be classes"),
        (["data/images/1.png", "data/images/2.png"], "images/ is no class"),
        (["data/images/1.png", "data/masks/1.png"], "images/, masks/"),
        (["data/train/cat.1.png", "data/test1/1.png"], "needs labels"),
        (["data/cat/1.png", "data/cat/2.png"], "images of 'cat' alone"),
    ],
)
def test_a_doubtful_layout_is_refused(put, command, tmp_path, files, shown):
    put(*files)
    assert shown in command(*TRAIN, status=1).stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.csv", "file,label\n1.png,b\n2.png,a\n3.png,b\n"),
        (
            "labels.csv",
            "\ufeffMy labels;;\r\n\r\nClass;Image;Size\r\nb;1;4\r\n;;\r\na;2;4\r\nb;3;4",
        ),
        ("labels.csv", ',id,pet\n1,3,b\n2,1,b\n3,2,"a"\n'),
        ("labels.tsv", "C:\\old\\images\\1.png\tb\nimages/2.png\ta\n./3.png\tb\n"),
        ("labels.csv", "file,label\n1.png,b\u00a0\n2.png,a\n3.png,b\n4.png,NaN\n"),
        ("labels.txt", "1.png b\n2.png a\n3.png b\n"),
        ("all.csv", "id,split,label\n1,test,b\n2,test,a\n3,test,b\n4,train,a\n"),
        ("images/metadata.csv", "file_name,label\n1.png,b\n2.png,a\n3.png,b\n4.png,\n"),
        (
            "images/metadata.jsonl",
            "".join(f'{{"file_name": "{i}.png", "label": "{"ab"[i % 2]}"}}\n' for i in (1, 2, 3)),
        ),
    ],
)
def test_labels_in_a_table(put, perfect, command, tmp_path, name, text):
    put("data/images/2.png", "data/images/4.png", shade=0)
    put("data/images/1.png", "data/images/3.png", shade=1)
    (tmp_path / "data" / name).write_bytes(text.encode())
    shutil.make_archive(tmp_path / "data", "zip", tmp_path, "data")
    for data in ("data", "data.zip"):
        done = command("eval", perfect(2), data, "--json")
        result = json.loads(done.stdout)
        assert (result["classes"], result["confusion"]) == (["a", "b"], [[1, 0], [0, 2]])
        assert ("4.png" in done.stderr) == (name != "all.csv")


def test_a_table_labels_only_its_own_split(put, command, tmp_path):
    put(*(f"data/{split}/{i}.png" for split in ("train", "test") for i in "12"))
    (tmp_path / "data/labels.csv").write_text("id,label\n1,cat\n2,dog\n9,dog\n")
    (tmp_path / "data/sample_submission.csv").write_text("id,label\n1,cat\n2,cat\n")
    messages = command(*TRAIN).stderr
    assert "cat, dog\nthe labels are from data/labels.csv\npassed over 1 row of" in messages
    assert "not tested: a classifier needs labels" in messages


def test_tiny_imagenet(put, command, tmp_path):
    put(*(f"data/train/n0000000{i}/images/{i}.JPEG" for i in "12"))
    put("data/val/images/val_0.JPEG", "data/test/images/test_0.JPEG")
    (tmp_path / "data/val/val_annotations.txt").write_text("val_0.JPEG\tn00000002\t0\t3\t4\t6\n")
    done = command(*TRAIN)
    assert "classes: n00000001, n00000002\n" in done.stderr
    assert "validation loss" in done.stdout


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,label\n1.png,a\n1.png,b\n2.png,a\n", "1.png has two labels"),
        ("file,age,sex\n1.png,3,m\n2.png,4,f\n", "several columns (file, age, sex)"),
        ("file,text\n1.png,a cat\n2.png,a dog\n", "captions"),
        ("file,label\nx.png,a\n", "labels.csv labels none of its pictures"),
        ("file,label\n1.png,0.25\n2.png,0.5\n", "is a fraction"),
        ("file,label\n1.png,a\n".encode("utf-16").decode("latin-1"), "UTF-16"),
    ],
)
def test_a_table_without_classes(put, command, tmp_path, text, cause):
    put("data/images/1.png", "data/images/2.png")
    (tmp_path / "data/labels.csv").write_bytes(text.encode("latin-1"))
    assert cause in command(*TRAIN, status=1).stderr


@pytest.mark.parametrize(
    ("folders", "labels"),
    [
        ({str(i): i for i in range(12)}, None),
        ({"3": 3, "7": 7}, None),
        ({"003": 3, "011": 11}, "{} things"),
        ({"n01440703": 3, "n01440707-Thing": 7}, "n014407{0:02} thing {0}"),
        ({"Thing_3": 3, "thing-11": 11}, "n014407{0:02} thing {0}, other"),
        ({"c5": 5}, "{0} c{0}"),
        ({f"c{i:02}": i for i in range(12)}, None),
    ],
)
def test_a_perfect_model_scores_perfectly(put, perfect, command, tmp_path, folders, labels):
    for name, shade in folders.items():
        put(f"data/{name}/1.png", shade=shade)
    (tmp_path / "names").write_text("\n".join((labels or "").format(i) for i in range(12)))
    done = command("eval", perfect(12), "data", *(["--labels", "names"] if labels else []))
    assert done.stdout.startswith("accuracy 100.00%")
    assert ("in sorted order: c00 as 0" in done.stderr) == ("c00" in folders)


def test_position_counts_only_when_the_counts_are_equal(put, perfect, command, tmp_path):
    put("data/a/1.png", shade=0)
    put("data/c/1.png", shade=2)
    refusal = command("eval", perfect(3), "data", status=1).stderr
    assert "has 2 classes, but the network has 3 outputs: name them with --labels" in refusal
    (tmp_path / "data/b").mkdir()
    shutil.make_archive(tmp_path / "data", "gztar", tmp_path, "data")
    for data in ("data", "data.tar.gz"):
        assert command("eval", perfect(3), data).stdout.startswith("accuracy 100.00%")


def test_every_file_that_is_not_read_is_named(put, command, tmp_path):
    put(*pets("."), "data/overview.png")
    (tmp_path / "data/bird").symlink_to("nowhere")
    (tmp_path / "data/cat/3.png").symlink_to("nowhere")
    (tmp_path / "data/cat/0.png").write_bytes((tmp_path / "data/cat/1.png").read_bytes()[:40])
    (tmp_path / "data/dog/4.heic").write_bytes(b"\0\0\0\x18ftypheic")
    (tmp_path / "data/dog/5").write_text("")
    names = ["overview.png", "bird", "cat/3.png", "cat/0.png", "dog/4.heic", "dog/5"]
    model = "run/model.safetensors"
    for arguments, status, result in [
        (TRAIN, 0, "epoch 1/1"),
        ([*TRAIN[:-1], 2, "--resume"], 0, "epoch 2/2"),
        (["eval", model, "data"], 0, "of 4)"),
        (["run", model, "data"], 1, "data/dog/2.png: "),
        (["run", model, "data", "-o", "out.npy"], 1, ""),
        (["run", model, "data", "-o", "out.npy", "--skip-bad-files"], 0, "4x3x2x2 -> 4x2"),
    ]:
        done = command(*arguments, status=status)
        assert all(name in done.stderr + done.stdout for name in names), arguments
        assert result in done.stdout


def test_mixed_sizes_are_refused_before_any_work(put, command, tmp_path):
    put(*pets("."))
    put("data/dog/9.png", size=(3, 3))
    done = command(*TRAIN, "--batch-size", 1, status=1)
    assert "one size with --resize" in done.stderr
    assert not (tmp_path / "run").exists()


def test_shuffled_predictions_name_their_files(put, perfect, command, tmp_path):
    for shade in range(9):
        put(f"data/{shade}.png", shade=shade)
    (tmp_path / "names").write_text("\n".join("012345678"))
    flags = ["--labels", "names", "--shuffle", "--batch-size", 4]
    lines = command("run", perfect(9), "data", *flags).stdout.splitlines()
    assert len(lines) == 9
    assert lines != sorted(lines)
    assert all(re.match(r"data/(\d).png: \1 ", line) for line in lines)


def test_classes_may_mention_a_split(put, perfect, command):
    put(*(f"data/{name}/{i}.png" for name in ("bullet train", "test tube") for i in "12"))
    assert command("run", perfect(2), "data", "--top", 1).stdout.count("\n") == 4
    put("data/beaker/1.png")
    said = command("train", "Flatten(); Linear(3)", *TRAIN[2:]).stderr
    assert "classes: beaker, bullet train, test tube\n" in said


def test_a_class_without_training_pictures_is_named(put, command):
    put(*pets("train", "val"), "data/val/eel/1.png")
    said = command("train", "Flatten(); Linear(3)", *TRAIN[2:]).stderr
    assert "no training picture is of eel" in said


def test_predictions_are_no_labels_and_replace_none(put, perfect, command, tmp_path):
    put("data/a.png", "data/b.png")
    predict = ["run", perfect(2), "data", "--top", 1, "--predictions"]
    for _ in range(2):
        command(*predict, "data/results.csv")
    assert "a model's predictions" in command("eval", perfect(2), "data", status=1).stderr
    labels = "file,label\na.png,0\nb.png,1\n"
    (tmp_path / "data/labels.csv").write_text(labels)
    done = command("eval", perfect(2), "data")
    assert "accuracy 50.00%" in done.stdout
    assert "the labels are from data/labels.csv\n" in done.stderr
    assert "other than predictions" in command(*predict, "data/labels.csv", status=1).stderr
    assert (tmp_path / "data/labels.csv").read_text() == labels
