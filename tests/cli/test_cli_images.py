import csv
import gzip
import io
import json
import os
import shlex
import struct
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import brisknet
from brisknet import layers
from brisknet.api import training as train_command
from brisknet.api.description import layer_rows
from brisknet.formats.opening import open_model
from brisknet.model.network import Net
from brisknet.model.winograd import Winograd
from brisknet.training import checkpoint, driver

LABELS = np.random.default_rng(0).permutation(120) % 3
SMALL = "--filters 4 --filter-sizes 3 --hidden 16 --batch-size 16 --threads 1"
QUICK = f"{SMALL} --epochs 6 --seed 0"
IDX = "images.gz --labels labels.idx"


def bands(labels, height=12, width=10):
    """Noise, with a bright band whose height in the image is the class."""
    noise = np.random.default_rng(1).integers(0, 60, (len(labels), height, width))
    is_bright = 3 * np.arange(height) // height == labels[:, None]
    return (noise + 180 * is_bright[..., None]).astype(np.uint8)


PIXELS = bands(LABELS)


def idx(array):
    header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
    return header + array.astype(np.uint8).tobytes()


def write_cifar(name, labels):
    planes = bands(labels, 32, 32)[:, None].repeat(3, axis=1).reshape(len(labels), -1)
    np.column_stack([labels, planes]).astype(np.uint8).tofile(name)


def write_pictures(folder, names, count=30):
    """In colour, and twice as large as the arrays."""
    for number, (label, image) in enumerate(zip(LABELS[:count], bands(LABELS, 24, 20))):
        path = Path(folder, names[label], f"{number}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.dstack([image, image, image + 1])).save(path)


def result(cli, command):
    return json.loads(cli(f"{command} --json").out)


def predicted(cli, arguments):
    return list(csv.reader(io.StringIO(cli(f"predict {arguments}").out)))


def fitted(pixels, labels, **settings):
    stack = [layers.Conv2D(4), layers.BatchNorm(), layers.AvgPool2D(3, 2), layers.Dense(16)]
    model = brisknet.ConvNetClassifier(stack, max_iter=8, batch_size=16, random_state=0, **settings)
    model.fit(pixels, labels).save("python.model")
    return model


@pytest.fixture(autouse=True)
def files(cli):
    Path("images.gz").write_bytes(gzip.compress(idx(PIXELS)))
    Path("labels.idx").write_bytes(idx(LABELS))
    Path("table.csv").write_text("a,b\n1,0\n2,1\n")
    np.savez("parts.npz", x_train=PIXELS, y_train=LABELS, x_test=PIXELS[:9], y_test=LABELS[:9])


def test_train_evaluate_predict(cli):
    summary = result(cli, f"train {IDX} {QUICK} --test images.gz --test-labels labels.idx")
    assert summary["network"] == "12x10x1, 1 convolution, 120-16-3"
    assert summary["inputs"] == {"height": 12, "width": 10, "channels": 1}
    assert summary["images_per_second"] > 0
    assert "mcups" not in summary
    assert summary["test"] == summary["training"] == result(cli, f"evaluate images.model {IDX}")
    assert summary["test"]["accuracy"] == 1
    assert predicted(cli, "images.model images.gz") == [
        ["prediction"],
        *map(list, map(str, LABELS)),
    ]


def test_options_mean_what_they_do_in_python(cli):
    options = "--model small-vgg --flip --crop 1 --solver sgd --momentum 0.5 --schedule constant"
    options += " --dropout 0.1 --learning-rate 0.02 --weight-decay 0.01 --validation 0.2"
    cli(f"train {IDX} {QUICK} {options}")
    twin = brisknet.ConvNetClassifier("small_vgg", filters=4, filter_sizes=3, hidden_layer_sizes=16)
    twin.set_params(batch_size=16, n_jobs=1, max_iter=6, random_state=0, flip=True, crop=1)
    twin.set_params(solver="sgd", momentum=0.5, learning_rate="constant", learning_rate_init=0.02)
    twin.set_params(dropout=0.1, weight_decay=0.01, early_stopping=True, validation_fraction=0.2)
    loaded = brisknet.load("images.model")
    assert (loaded.predict_proba(PIXELS) == twin.fit(PIXELS, LABELS).predict_proba(PIXELS)).all()
    assert loaded.partial_fit(PIXELS, LABELS).score(PIXELS, LABELS) == 1


def test_a_brief_fit_is_scored_on_a_sample(cli, monkeypatch):
    monkeypatch.setattr(train_command, "_FEWEST_SCORED", 20)
    summaries = [result(cli, f"train {IDX} {SMALL} --epochs {count}") for count in (1, 4, 8)]
    assert [each["training"]["rows"] for each in summaries] == [20, 60, 120]


def test_folders_train_and_meet_numbered_classes(cli):
    write_pictures("my.photos", "012", 120)
    test = "--test images.gz --test-labels labels.idx"
    trained = cli(f"train my.photos {QUICK} --image-size 12x10 {test} --json")
    assert "resized 120 of 120 pictures to 12x10" in trained.err
    assert "from grey to colour" in trained.err
    assert json.loads(trained.out)["test"]["accuracy"] == 1
    assert brisknet.load("my.photos.model").classes_.tolist() == ["0", "1", "2"]
    fitted(PIXELS, LABELS)
    write_pictures("padded", ["00", "01", "2"])
    assert result(cli, "evaluate python.model padded")["accuracy"] == 1


@pytest.mark.parametrize(
    ("classes", "folders"), [([5, 6, 7], ["5", "6", "odd"]), (["a", "b", "c"], ["A", "b", "odd"])]
)
def test_unknown_labels_count_as_wrong(cli, classes, folders):
    fitted(PIXELS, np.array(classes)[LABELS])
    write_pictures("photos", folders, 120)
    scored = cli("evaluate python.model photos --json")
    assert json.loads(scored.out)["accuracy"] == pytest.approx(2 / 3)
    assert f"photos, odd/{LABELS.argmax()}.png: the label 'odd' is not one of" in scored.err
    assert ("'A' matches no class, and is read as 'a'" in scored.err) == ("A" in folders)
    assert "image 1: the label" in cli(f"evaluate python.model {IDX}", status=2).err


def test_predictions_name_their_files(cli):
    fitted(PIXELS, LABELS)
    write_pictures("flat", [""] * 3, 3)
    Path("flat/2.png").rename("flat/=1+1.png")
    header, *rows = predicted(cli, "python.model flat --probabilities")
    assert header == ["prediction", "file", "probability_0", "probability_1", "probability_2"]
    names = ["0.png", "1.png", "'=1+1.png"]
    assert [row[:2] for row in rows] == [[str(each), name] for each, name in zip(LABELS, names)]
    assert predicted(cli, "python.model flat/1.png")[1:] == [rows[1][:2]]
    write_pictures("classes", "abc")
    for label, name in predicted(cli, "python.model classes")[1:]:
        assert name.startswith("abc"[int(label)] + "/")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_file_name_that_is_not_utf8(cli):
    fitted(PIXELS, LABELS)
    write_pictures("flat", [""] * 3, 1)
    Path("flat/0.png").rename(os.fsdecode(b"flat/caf\xe9.png"))
    cli("predict python.model flat -o out.csv")
    assert Path("out.csv").read_text() == f"prediction,file\n{LABELS[0]},caf\\udce9.png\n"


def test_training_takes_the_training_part_and_the_rest_the_test_part(cli):
    summary = result(cli, f"train parts.npz {QUICK} --test parts.npz")
    assert (summary["training"]["rows"], summary["test"]["rows"]) == (120, 9)
    assert result(cli, "evaluate parts.model parts.npz") == summary["test"]
    assert len(predicted(cli, "parts.model parts.npz")[1:]) == 9


def test_a_folder_is_scored_on_its_own_test_part(cli):
    write_pictures("zip/set/train", "abc", 120)
    write_pictures("zip/set/test", "abc", 9)
    summary = result(cli, f"train zip {QUICK} --image-size 12x10")
    assert (summary["test"]["rows"], summary["test"]["accuracy"]) == (9, 1)
    assert result(cli, "evaluate zip.model zip") == summary["test"]
    rows = predicted(cli, "zip.model zip")[1:]
    assert len(rows) == 9 and all(name.startswith(f"set/test/{label}/") for label, name in rows)
    write_pictures("one/a", ["young", "old", "old"], 9)
    assert result(cli, "evaluate zip.model one")["accuracy"] == np.mean(LABELS[:9] == 0)


@pytest.mark.parametrize("options", ["", "--target b", "--model mlp --target b"])
def test_a_folder_of_tables_says_what_it_holds(cli, options):
    Path("tables").mkdir()
    Path("table.csv").rename("tables/one.csv")
    assert "tables holds 1 table (one.csv)" in cli(f"train tables {options}", status=2).err


def test_cifar_classes_match_by_name_or_number(cli):
    Path("cifar").mkdir()
    write_cifar("cifar/data_batch_1.bin", LABELS)
    write_cifar("cifar/test_batch.bin", LABELS[:9])
    Path("cifar/batches.meta.txt").write_text("\n".join("zyxwvutsrq"))
    test = result(cli, f"train cifar {QUICK} --test cifar")["test"]
    assert (test["rows"], test["accuracy"]) == (9, 1)
    assert predicted(cli, "cifar.model cifar")[1:] == [["zyx"[each]] for each in LABELS[:9]]
    fitted(PIXELS, LABELS)
    assert result(cli, "evaluate python.model cifar/test_batch.bin")["accuracy"] == 1


def test_python_models_of_one_hot_rows_or_scaled_pixels(cli):
    expected = fitted(PIXELS, np.eye(3, dtype=int)[LABELS]).score(PIXELS, np.eye(3)[LABELS])
    scored = cli(f"evaluate python.model {IDX} --json")
    assert (json.loads(scored.out)["accuracy"], scored.err) == (expected, "")
    fitted(PIXELS / 255, LABELS)
    for command in "predict python.model images.gz", f"evaluate python.model {IDX}":
        assert "Training's seem to have been divided by 255" in cli(command, status=2).err
    np.save("scaled.npy", PIXELS / 255)
    assert cli("predict python.model scaled.npy").err == ""


def test_inspect_lists_the_layers(cli):
    fitted(PIXELS, LABELS)
    described = result(cli, "inspect python.model --plot curve.png")
    assert [(each["kind"], each["output"], each["parameters"]) for each in described["layers"]] == [
        ("standardising", "12x10x1", 0),
        ("convolution 3x3", "10x8x4", 40),
        ("batch normalisation", "10x8x4", 8),
        ("mean pooling 3x3, stride 2x2", "4x3x4", 0),
        ("dense", "16", 784),
        ("dense", "3", 51),
    ]
    assert described["parameters"] == 883
    assert Path("curve.png").read_bytes().startswith(b"\x89PNG")
    assert "conv1 convolution 3x3 relu 10x8x4 40" in " ".join(
        cli("inspect python.model").out.split()
    )
    assert "takes images" in cli("inspect python.model --plot a.png --data images.gz", status=2).err


def test_pruned_layers_show_their_density_and_domain():
    fitted(PIXELS, LABELS)
    model = open_model(Path("python.model")).model
    topology, parameters = model.members[0].topology, dict(model.members[0].parameters)
    (first_stage, convolution, *rest), (hidden, output) = topology.stages, topology.layers
    stages = (first_stage, replace(convolution, pruned=True, domain=Winograd.of(2, 3)), *rest)
    topology = replace(topology, stages=stages, layers=(replace(hidden, pruned=True), output))
    parameters["conv1.weights"] = np.eye(4, dtype=np.float32)[..., None, None].repeat(4, axis=3)
    parameters["dense1.weights"] = parameters["dense1.weights"] * (np.arange(16) < 2)
    rows = layer_rows(replace(model, members=(Net(topology, parameters),)))
    assert [each["density"] for each in rows] == [None, 0.25, None, None, 0.125, None]
    assert [each["domain"] for each in rows] == [None, "F(2x2,3x3)", None, None, None, None]


@pytest.mark.parametrize("model", ["lenet5 --solver sgd", "small_vgg --validation 0.2"])
def test_a_resumed_fit_has_the_bytes_of_an_unbroken_one(cli, monkeypatch, model):
    command = f"train {IDX} {QUICK} --flip --crop 2 --dropout 0.2 --hold-out 0 --model {model}"
    epochs, goes_on = [], driver.Driver.goes_on

    def interrupted_once(self, loss):
        epochs.append(loss)
        if len(epochs) == 4:
            raise KeyboardInterrupt
        return goes_on(self, loss)

    monkeypatch.setattr(checkpoint, "_LEAST_SECONDS_APART", 0)
    monkeypatch.setattr(checkpoint, "_TRAINING_PER_SAVING", 0)
    monkeypatch.setattr(driver.Driver, "goes_on", interrupted_once)
    cli(command, status=130)
    assert "other data" in cli(f"{command} --resume --image-size 8", status=2).err
    cli(f"{command} --resume")
    assert len(epochs) == 7
    cli(f"{command} -o whole.model")
    assert Path("images.model").read_bytes() == Path("whole.model").read_bytes()


def test_a_sweep_of_filters_and_sizes(cli):
    varied = "--vary filters=2,4/4,8 --vary filter-sizes=3/5 --vary image-size=12x10/16"
    fixed = "--hidden 8 --epochs 2 --seed 0 --threads 1 --test parts.npz"
    swept = result(cli, f"sweep {IDX} {fixed} {varied} --best best.model")
    refused = [each for each in swept["trials"] if each["status"] != "finished"]
    assert [tuple(each["options"].values()) for each in refused] == [
        ("2,4", "5", "12x10"),
        ("4,8", "5", "12x10"),
    ]
    assert "does not fit images of 12x10x1" in refused[0]["reason"]
    again = result(cli, " ".join(shlex.split(swept["command"])[1:]))
    assert again["test"]["accuracy"] == swept["trials"][swept["best"] - 1]["accuracy"]
    assert Path("images.model").read_bytes() == Path("best.model").read_bytes()


def test_a_sweep_across_kinds_of_model(cli):
    swept = result(cli, f"sweep {IDX} {QUICK} --vary model=mlp/small-vgg --learning-rate 0.01")
    scores = [(each["options"]["model"], each["accuracy"]) for each in swept["trials"]]
    assert (swept["rows"], scores) == (24, [("mlp", 1), ("small_vgg", 1)])


def test_models_for_tables_flatten_arrays(cli):
    summary = result(
        cli, f"train {IDX} --model mlp --hidden 8 --learning-rate 0.01 --epochs 20 --seed 0"
    )
    assert (summary["network"], summary["training"]["accuracy"]) == ("120-8-3", 1)
    assert result(cli, "evaluate images.model parts.npz")["accuracy"] == 1
    assert predicted(cli, "images.model images.gz")[1:] == [[str(each)] for each in LABELS]
    np.save("shares.npy", PIXELS / 255)
    assert "divided by 255" in cli("predict images.model shares.npy", status=2).err
    np.save("large.npy", bands(LABELS, 12, 12))
    assert (
        "144 inputs, and this model for tables takes 120"
        in cli("predict images.model large.npy", status=2).err
    )
    tuned = result(cli, f"tune {IDX} --batch-sizes 8,32 --epochs 1 --budget 5")
    assert [each["batch_size"] for each in tuned["results"]] == [8, 32]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train images.gz", "images.gz has no labels. Give a file of them with --labels."),
        (f"train {IDX} --test images.gz", "Give a file of them with --test-labels."),
        ("train labels.idx --labels images.gz", "If the two files are swapped"),
        ("train absent --flip", "absent: No such file"),
        ("train table.csv --model lenet5", "the model takes images, and table.csv cannot be read"),
        ("train table.csv --target b --flip", "--flip is for --model lenet5 or"),
        (f"train {IDX} --target b", "--target is for tables"),
        (f"train {IDX} --task regression", "--task regression is for tables"),
        (f"train {IDX} --no-header", "--no-header is for tables, and images.gz holds images"),
        (f"train {IDX} --preset best", "--preset is for --model tabular, not lenet5"),
        (f"train {IDX} --filters 6,0", "--filters takes whole numbers above 0, such as 6,16"),
        (f"train {IDX} --image-size 0x4", "--image-size takes a side"),
        (f"train {IDX} --filter-sizes 7", "Layer 3, Conv2D(filters=16, size=7"),
        ("train images.gz --labels same.npy", "same.npy: every image has the label 4"),
        ("train images.gz --labels reals.npy", "reals.npy: the labels have fractions"),
        ("train photos", "1 of 4 pictures cannot be read. Remove or replace b/bad.png"),
        ("train photos --model mlp", "a model for tables reads neither"),
        ("tune photos", "a model for tables reads neither"),
    ],
)
def test_mistakes_are_named_before_training(cli, command, message):
    np.save("same.npy", np.full(120, 4)), np.save("reals.npy", LABELS / 2)
    write_pictures("photos", "aaa", 3)
    Path("photos/b").mkdir()
    Path("photos/b/bad.png").write_text("no picture")
    before = set(Path().iterdir())
    assert message in cli(command, status=2).err
    assert set(Path().iterdir()) == before
