import csv
import gc
import io
import json
import os
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import brisknet
from brisknet import layers
from brisknet.data.features import MappedRows
from brisknet.data.folders import natural_order
from brisknet.data.images import as_pixels, read_images
from brisknet.data.images import pictures as decoding
from brisknet.errors import BrisknetError

HOLD_MB = "0.01"
QUICK = "--filters 4 --filter-sizes 3 --hidden 16 --batch-size 16 --threads 1 --epochs 4 --seed 0"
NAMES = np.array(["top", "middle", "bottom"])
LABELS = np.arange(300) // 100


def bands(labels, side=12):
    """Coloured noise, with a bright band whose height in the image is the class."""
    noise = np.random.default_rng(0).integers(0, 60, (len(labels), side, side, 3))
    is_bright = 3 * np.arange(side) // side == labels[:, None]
    return (noise + 180 * is_bright[..., None, None]).astype(np.uint8)


PIXELS = bands(LABELS)
FORMS = {
    "bytes": PIXELS,
    "float32": PIXELS.astype(np.float32),
    "float64": PIXELS.astype(np.float64),
    "big-endian": PIXELS.astype(">f4"),
    "int64": PIXELS.astype(np.int64),
    "fortran": np.asfortranarray(PIXELS),
    "channels first": PIXELS.transpose(0, 3, 1, 2).copy(),
}
IN_PLACE = ("bytes", "float32")


@pytest.fixture(autouse=True)
def little_memory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BRISKNET_HOLD_MB", HOLD_MB)
    monkeypatch.setenv("TMPDIR", str(scratch := tmp_path / "scratch"))
    np.save("x.npy", PIXELS)
    np.save("y.npy", LABELS)
    yield
    if os.name == "nt":  # a scratch file keeps its name there while anything still maps it
        gc.collect()
    assert not list(scratch.glob("*"))


def used_scratch():
    return Path("scratch").exists()


def write_pictures(pixels=PIXELS):
    """Returns the places of the images in the order of their files."""
    for number, (name, image) in enumerate(zip(NAMES[LABELS], pixels)):
        Path("pictures", name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"pictures/{name}/{number}.png")
    return np.argsort(NAMES[LABELS], kind="stable")


def save_model(labels=LABELS):
    settings = {"filters": (4,), "filter_sizes": 3, "hidden_layer_sizes": (16,), "max_iter": 2}
    model = brisknet.ConvNetClassifier(random_state=0, **settings).fit(PIXELS, labels)
    model.save("m.model")
    return model


def result(cli, command):
    return json.loads(cli(f"{command} --json").out)


@pytest.mark.parametrize("form", FORMS)
def test_an_array_is_read_in_place_or_converted_into_scratch(form):
    np.save("x.npy", FORMS[form])
    pixels = read_images(Path("x.npy")).pixels
    np.testing.assert_array_equal(pixels, PIXELS)
    assert pixels.dtype == (np.float32 if FORMS[form].dtype.kind == "f" else np.uint8)
    assert MappedRows.if_large(pixels)
    assert used_scratch() == (form not in IN_PLACE)


def test_resizing_in_batches_gives_what_pillow_does():
    pixels = read_images(Path("x.npy"), size=(8, 10), channels=1).pixels
    for image, given in zip(pixels, PIXELS, strict=True):
        expected = Image.fromarray(given).resize((10, 8), Image.Resampling.BILINEAR).convert("L")
        np.testing.assert_array_equal(image[..., 0], expected)
    assert MappedRows.if_large(pixels)


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_a_bad_value_is_reported_by_its_true_place(cli, kind):
    save_model()
    (spoilt := PIXELS.astype(kind))[271, 3, 4] = np.nan
    np.save("x.npy", spoilt)
    for command in ("train x.npy --labels y.npy", "predict m.model x.npy -o out.csv"):
        assert "x.npy contains NaN, first in image 271 " in cli(command, 2).err
    assert not Path("out.csv").exists()


@pytest.mark.parametrize("images", [301, 10**12])
def test_a_header_that_promises_too_many_images(cli, images):
    with Path("x.npy").open("wb") as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": (images, 12, 12, 3)}
        np.lib.format.write_array_header_1_0(file, header)
        file.write(PIXELS.tobytes())
    assert "x.npy is cut short or damaged" in cli("train x.npy --labels y.npy", 2).err


@pytest.mark.parametrize("form", ["bytes", "channels first"])
def test_training_on_an_array_that_is_sorted_by_class(cli, form):
    np.save("x.npy", FORMS[form])
    run = cli(f"train x.npy --labels y.npy -o m.model {QUICK} --json")
    assert ("scratch file of 0.1 MB" in run.err) == (form not in IN_PLACE)
    assert json.loads(run.out)["training"]["accuracy"] == 1
    assert brisknet.load("m.model").score(PIXELS, LABELS) == 1


def test_a_model_for_tables_takes_large_images(cli):
    run = cli("train x.npy --labels y.npy --model mlp --hidden 8 --epochs 5 --seed 0 -o m.model")
    assert run.err.count("flattened each image") == 1 and "is large" in run.err
    assert result(cli, "evaluate m.model x.npy --labels y.npy")["accuracy"] == 1
    assert cli("predict m.model x.npy").out.split()[1:] == list(map(str, LABELS))


def test_a_folder_is_decoded_into_scratch(cli):
    order = write_pictures()
    images = read_images(Path("pictures"))
    np.testing.assert_array_equal(images.pixels, PIXELS[order])
    assert images.labels.tolist() == NAMES[LABELS[order]].tolist()
    assert MappedRows.if_large(images.pixels)
    run = cli(f"train pictures --test pictures -o m.model {QUICK} --json")
    assert "pictures: its images are read once, into a scratch file of 0.1 MB" in run.err
    assert json.loads(run.out)["test"]["accuracy"] == 1
    assert brisknet.load("m.model").score(PIXELS, NAMES[LABELS]) == 1


@pytest.mark.parametrize("source", ["pictures", "x.npy"])
def test_predict_streams_without_scratch(cli, source):
    np.save("x.npy", FORMS["float64"])
    order = write_pictures() if source == "pictures" else np.arange(len(PIXELS))
    expected = save_model().predict_proba(PIXELS[order])
    header, *rows = csv.reader(io.StringIO(cli(f"predict m.model {source} --probabilities").out))
    np.testing.assert_allclose(np.array([row[-3:] for row in rows], float), expected, atol=1e-5)
    if source == "pictures":
        files = [row[header.index("file")] for row in rows]
        assert files == [f"{NAMES[LABELS[each]]}/{each}.png" for each in order]
    assert not used_scratch()


def test_evaluate_scores_a_folder_as_python_does(cli):
    write_pictures()
    model = save_model(labels := NAMES[LABELS])
    figures = result(cli, "evaluate m.model pictures")
    given = model.predict_proba(PIXELS)[np.arange(300), model.classes_.searchsorted(labels)]
    assert figures["accuracy"] == pytest.approx(model.score(PIXELS, labels))
    assert figures["log_loss"] == pytest.approx(-np.log(given).mean(), rel=1e-4)


def test_one_message_names_the_bad_pictures_of_every_batch(monkeypatch):
    monkeypatch.setattr(decoding, "_MOST_HEADERS", 5)
    write_pictures()
    for name in ("bottom/201.png", "top/98.png"):
        Path("pictures", name).write_bytes(b"gone")
    with pytest.raises(BrisknetError, match=r"2 of 300 pictures .* bottom/201.png .* top/98.png"):
        read_images(Path("pictures"))


def test_one_colour_picture_counts_though_it_is_not_sampled(monkeypatch):
    monkeypatch.setattr(decoding, "_MOST_HEADERS", 5)
    write_pictures(PIXELS[..., 0])
    images = read_images(Path("pictures"), size=(6, 6))
    assert images.pixels.shape == (300, 6, 6, 1)
    assert "resized about 100% of 300 pictures" in images.remarks[0]
    Image.fromarray(PIXELS[99]).save("pictures/top/99.png")
    np.testing.assert_array_equal(read_images(Path("pictures")).pixels[-1], PIXELS[99])


def test_names_are_sorted_by_their_words_and_numbers():
    def parts(name):
        pieces = re.split("([0-9]+)", name)
        return [int(each) if place % 2 else each for place, each in enumerate(pieces)], name

    random = np.random.default_rng(0)
    names = ["".join(random.choice(list("0019a/. "), size)) for size in random.integers(1, 7, 3000)]
    assert sorted(names, key=natural_order) == sorted(names, key=parts)


@pytest.mark.parametrize("form", [each for each in FORMS if each != "channels first"])
def test_python_leaves_a_mapped_file_on_disk(form):
    np.save("x.npy", FORMS[form])
    pixels = as_pixels(mapped := np.load("x.npy", mmap_mode="r"), "X")
    assert MappedRows.if_large(pixels)
    assert np.shares_memory(pixels, mapped) == (form in IN_PLACE)


def test_python_fits_and_scores_without_copying_the_pixels(monkeypatch):
    monkeypatch.setenv("BRISKNET_HOLD_MB", "8")
    labels = np.arange(12_000) // 4000
    np.save("x.npy", bands(np.arange(3), 48)[labels])
    mapped = np.load("x.npy", mmap_mode="r")
    stack = [layers.AvgPool2D(4), layers.Conv2D(4)]
    model = brisknet.ConvNetClassifier(stack, max_iter=1, early_stopping=True, random_state=0)
    tracemalloc.start()
    try:
        assert model.fit(mapped, labels).score(mapped, labels) == 1
        assert tracemalloc.get_traced_memory()[1] < 0.7 * mapped.nbytes
    finally:
        tracemalloc.stop()
