"""Folders as people have them: wrappers, parts, and classes with subfolders."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sequence_files import write_wav

from brisknet.api.problems.reading import RequestInputs
from brisknet.config.requests import SweepRequest, TrainRequest
from brisknet.data.contents import Part, contents_of, has_test_part
from brisknet.data.images import open_images
from brisknet.data.sequences.reading import open_sequences
from brisknet.errors import BrisknetError

DATA = Path("data")
PETS = "cat/1 cat/2 dog/1"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def under(folder, names=PETS):
    return " ".join(f"{folder}/{each}" for each in names.split()) + " "


def write(names, suffix=".png"):
    for name in names.split():
        (path := DATA / (name + suffix)).parent.mkdir(parents=True, exist_ok=True)
        if suffix == ".wav":
            write_wav(path, np.zeros(400), 8000)
        else:
            Image.new("L", (4, 4), 9).save(path)


def read(suffix, prefer_test=False, **options):
    """Give each file's name, without its suffix, and its label."""
    if suffix == ".wav":
        source = open_sequences(DATA, prefer_test=prefer_test, **options)
        return {each.name.removesuffix(suffix): each.labels for each in source.read()}
    images = open_images(DATA, None, None, None, prefer_test, **options)
    labels = [None] * len(images) if images.labels is None else images.labels
    return {name.removesuffix(suffix): label for name, label in zip(images.files, labels)}


BOTH = pytest.mark.parametrize("suffix", [".png", ".wav"])
CATS_AND_DOG, ONE_DOG = Part(3, {"cat": 2, "dog": 1}), Part(1, {"dog": 1})


@BOTH
@pytest.mark.parametrize(
    ("names", "test", "named"),
    [
        (under("pets"), None, ""),
        (under("archive/pets") + "preview", None, "preview"),
        ("cat/young/1 cat/old/1 dog/young/1", None, ""),
        (under("train") + "test/dog/9", ONE_DOG, ""),
        (under("a/b/Training_Set") + "a/b/Validation/dog/9", ONE_DOG, ""),
        (under("train") + under("val") + "test/dog/9", ONE_DOG, "val"),
        (under("train") + "test/1 test/2 val/dog/9", ONE_DOG, "test"),
        (under("train") + "test/images/1", None, "test"),
        (under("train") + "unlabelled/1 unlabelled/2", None, "unlabelled"),
        (under("x_train/x_train") + "x_test/x_test/dog/9 x_pred/x_pred/1", ONE_DOG, "x_pred"),
        (under("set/train") + "set/test/dog/9 samples/1", ONE_DOG, "samples/1"),
        ("cat/train/1 cat/train/2 dog/train/1 dog/test/9", ONE_DOG, ""),
    ],
)
def test_classes_are_found_below_wrappers_and_parts(suffix, names, test, named):
    write(names, suffix)
    contents = contents_of(DATA)
    assert (contents.training, contents.test, contents.problems) == (CATS_AND_DOG, test, ())
    assert [each.split(": ")[1].removesuffix(suffix) for each in contents.remarks] == named.split()
    assert sorted(read(suffix).values()) == ["cat", "cat", "dog"]
    if test:
        ((name, label),) = read(suffix, prefer_test=True).items()
        assert name.endswith("/9") and label == "dog"


@BOTH
def test_a_train_is_also_a_vehicle(suffix):
    write("bus/1 car/1 train/steam/1 train/diesel/1", suffix)
    assert contents_of(DATA).training.classes == {"bus": 1, "car": 1, "train": 2}


@BOTH
def test_parts_without_classes_have_no_labels(suffix):
    write("train/1 train/2 test/3", suffix)
    assert read(suffix) == {"train/1": None, "train/2": None}
    assert "data has no labels" in contents_of(DATA).problems[0]


@BOTH
def test_a_table_of_labels_serves_the_test_part_only_if_it_names_its_files(suffix):
    write("train/1 train/2 test/1", suffix)
    (labels := Path("labels.csv")).write_text(f"file,kind\n1{suffix},a\n2{suffix},b\n")
    contents = contents_of(DATA, labels)
    assert (contents.training.classes, contents.test) == ({"a": 1, "b": 1}, None)
    labels.write_text(f"file,kind\ntrain/1{suffix},a\ntrain/2{suffix},b\ntest/1{suffix},b\n")
    assert contents_of(DATA, labels).test == Part(1, {"b": 1})


@BOTH
def test_prediction_leaves_out_no_loose_file(suffix):
    write(f"{PETS} loose", suffix)
    assert list(read(suffix, True, needs_labels=False)) == [*PETS.split(), "loose"]


@BOTH
def test_a_class_of_the_model_is_no_wrapper(suffix):
    write("cat/young/a_1 cat/old/b_1", suffix)
    assert set(read(suffix).values()) == {"young", "old"}
    assert set(read(suffix, classes=["cat", "dog"]).values()) == {"cat"}


def test_sounds_in_wrappers_and_parts_take_classes_from_their_names():
    write(under("x/train", "7_a 7_b 8_a") + under("x/test", "7_c 8_c 8_d"), ".wav")
    write("cover")
    contents = contents_of(DATA)
    assert contents.holds == "sequences" and "cover.png" in contents.remarks[0]
    assert (contents.training.classes, contents.test.classes) == (
        {"7": 2, "8": 1},
        {"7": 1, "8": 2},
    )


def test_several_data_sets_are_not_merged():
    write(under("big/train") + under("big/test") + under("small/train") + under("small/test"))
    with pytest.raises(BrisknetError, match="several data sets: big, small"):
        contents_of(DATA)


@pytest.mark.parametrize("suffix", [".tif", ".TIFF", ".Pgm", ".ppm", ".tga", ".JP2", ".dib"])
def test_other_kinds_of_picture(suffix):
    write("cat/1")
    write("dog/1", suffix)
    images = open_images(DATA, None, None, None, False)
    assert images.labels.tolist() == ["cat", "dog"] and (images.pixels == 9).all()
    assert not has_test_part(DATA, None)


def test_problems_are_told_without_decoding():
    write("cat/1 cat/2")
    (DATA / "cat/3.jpg").write_text("<html>")
    (DATA / "dog").mkdir()
    (DATA / "dog/1.heic").write_text("unread")
    contents = contents_of(DATA)
    assert [each.split(": ")[1] for each in contents.remarks] == ["dog/1.heic", "dog"]
    assert "cat/3.jpg (not a picture" in contents.problems[0]
    assert "every label is 'cat'" in contents.problems[1]


def test_a_folder_of_tables_says_what_it_holds():
    DATA.mkdir()
    for name in "train.csv", "test.csv":
        (DATA / name).write_text("a,b\n1,2\n")
    with pytest.raises(BrisknetError, match=r"data holds 2 tables \(test.csv, train.csv\)"):
        contents_of(DATA)


@BOTH
@pytest.mark.parametrize(("part", "is_ranked_on"), [("test", False), ("val", True)])
def test_a_sweep_leaves_the_test_part_unseen(suffix, part, is_ranked_on):
    write(under("train") + under(part), suffix)
    assert RequestInputs(TrainRequest.of({}, data=DATA)).test
    assert bool(RequestInputs(SweepRequest.of({}, data=DATA)).test) == is_ranked_on
