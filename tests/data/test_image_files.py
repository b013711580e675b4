import gzip
import io
import struct
import sys

import numpy as np
import pytest
import scipy.sparse
from helpers import run_python
from PIL import Image, ImageOps

from brisknet.data.images import as_pixels, holds_images, read_images
from brisknet.errors import BrisknetError

RANDOM = np.random.default_rng(0)
GREY = RANDOM.integers(256, size=(5, 6, 7), dtype=np.uint8)
COLOUR = RANDOM.integers(256, size=(5, 6, 7, 3), dtype=np.uint8)
CIFAR = RANDOM.integers(256, size=(5, 32, 32, 3), dtype=np.uint8)
PHOTO = RANDOM.integers(256, size=(75, 100, 3), dtype=np.uint8)
LABELS = np.array([0, 2, 1, 2, 1], np.uint8)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def write(here):
    def write(name, content, **options):
        path = (here / name).relative_to(here)
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes | str):
            content = content.encode() if isinstance(content, str) else content
            path.write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        elif name.endswith(".npy"):
            np.save(path, content)
        elif name.endswith(".npz"):
            np.savez_compressed(path, **content)
        else:
            picture = Image.fromarray(content) if isinstance(content, np.ndarray) else content
            picture.save(path, **options)
        return path

    return write


def idx(array, code=0x08, shape=None):
    shape = shape or array.shape
    return struct.pack(f">HBB{len(shape)}I", 0, code, len(shape), *shape) + array.tobytes()


def cifar(images, *labels):
    planes = images.transpose(0, 3, 1, 2).reshape(len(images), -1)
    return np.column_stack([*labels, planes]).astype(np.uint8).tobytes()


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def assert_pixels(actual, expected, dtype=np.uint8):
    assert actual.dtype == dtype and actual.flags.c_contiguous
    assert actual.shape == (expected.shape if expected.ndim == 4 else (*expected.shape, 1))
    np.testing.assert_array_equal(actual.reshape(expected.shape), expected)


def refusal(*arguments, **options):
    with pytest.raises(BrisknetError) as caught:
        read_images(*arguments, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize("suffix", ["", ".gz", "-ubyte", ".bin"])
def test_idx(write, suffix):
    images = read_images(write(f"x{suffix}", idx(GREY)), write(f"y{suffix}", idx(LABELS)))
    assert_pixels(images.pixels, GREY)
    assert images.labels.tolist() == LABELS.tolist()
    assert images.files == images.remarks == ()


def test_wider_idx_values_are_big_endian(write):
    assert_pixels(read_images(write("a", idx(COLOUR.astype(">i4"), 0x0C))).pixels, COLOUR)
    quarters = (GREY / 4).astype(">f4")
    assert_pixels(read_images(write("b", idx(quarters, 0x0D))).pixels, quarters, np.float32)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a", idx(GREY)[:-1], "needs 210 bytes, and 209 follow"),
        ("a.gz", idx(GREY)[:-1], "needs 210 bytes, and 209 follow"),
        ("a", idx(GREY)[:9], "cut short within its header"),
        ("a", idx(GREY) + b"\0", "holds more than the shape (5, 6, 7)"),
        ("a", idx(GREY, shape=(2**31, 999, 999)), "cut short or damaged"),
        ("a.gz", idx(GREY, shape=(2**31, 999, 999)), "GB of memory"),
        ("a", idx(GREY[:0]), "is empty"),
        ("a", idx(LABELS), "swapped"),
        ("a", idx(GREY[0]), "reshape it"),
        ("a-ubyte", gzip.compress(idx(GREY)), "end its name in .gz"),
        ("a.GZ", gzip.compress(idx(GREY))[:-20], "is damaged"),
        ("a.bin", cifar(CIFAR, LABELS)[:-9], "15,356 bytes are not whole records"),
        ("a.bin", cifar(CIFAR, LABELS * 9), "labels are out of range"),
        ("a.bin", b"", "0 bytes"),
        ("a.csv", "a,b\n1,2\n", "cannot be read as images"),
        ("a.npy", b"text, not an array", "cannot be read as NumPy arrays"),
        ("a.npz", b"text, not an array", "is damaged"),
        ("a.npy", np.empty((2, 2, 2), object), "can run code"),
        ("a.npy", LABELS, "swapped"),
        ("a.npz", {"a": GREY, "b": GREY}, "a (5, 6, 7), b (5, 6, 7), and it is unclear"),
        ("a.npz", {"x": GREY, "y": LABELS[:4]}, "has 5 images, and a.npz, array 'y', has 4"),
        ("a.png", b"", "cannot be read: not a picture"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_the_cause(write, name, content, message):
    said = refusal(write(name, content))
    assert said.startswith(name) and message in said


def test_missing_files_are_named(write, here):
    assert "gone.png: No such file" in refusal(here / "gone.png")
    assert "gone: No such file" in refusal(write("x.npy", GREY), here / "gone")


def test_a_numpy_header_that_claims_too_much(write):
    header = io.BytesIO()
    fields = {"descr": "|u1", "fortran_order": False, "shape": (10**9, 999, 999)}
    np.lib.format.write_array_header_1_0(header, fields)
    assert "and 3 follow" in refusal(write("x.npy", header.getvalue() + b"abc"))


def test_cifar_with_and_without_class_names(write):
    path = write("some.bin", cifar(CIFAR, LABELS))
    assert_pixels(read_images(path).pixels, CIFAR)
    assert read_images(path).labels.tolist() == LABELS.tolist()
    write("batches.meta.txt", "\ufeff" + "\r\n".join("abcdefghij") + "\r\n\r\n")
    assert read_images(path).labels.tolist() == list("acbcb")
    write("batches.meta.txt", "a\nb\n")
    assert "must name 10 classes" in refusal(path)


def test_cifar_100_gives_its_fine_labels(write):
    images = read_images(write("train.bin", cifar(CIFAR, LABELS + 17, LABELS + 97)))
    assert_pixels(images.pixels, CIFAR)
    assert images.labels.tolist() == [97, 99, 98, 99, 98]


def test_a_cifar_file_that_starts_like_idx(write):
    dark = CIFAR.copy()
    dark[0, 0, :3, 0] = 0, 8, 3
    assert_pixels(read_images(write("dark.bin", cifar(dark, LABELS))).pixels, dark)


def test_a_folder_of_cifar_batches_leaves_out_the_test_batch(write, here):
    write("data_batch_2.bin", cifar(CIFAR[2:], LABELS[2:]))
    write("data_batch_1.bin", cifar(CIFAR[:2], LABELS[:2]))
    write("test_batch.bin", cifar(CIFAR, LABELS))
    images = read_images(here)
    assert_pixels(images.pixels, CIFAR)
    assert images.labels.tolist() == LABELS.tolist()
    assert "test_batch.bin" in images.remarks[-1]


@pytest.mark.parametrize(
    "arrays",
    [
        {"X": COLOUR, "y": LABELS},
        {"images": np.asfortranarray(COLOUR), "labels": LABELS[:, None], "ids": LABELS + 1},
        {"x_test": GREY, "y_test": LABELS + 1, "x_train": COLOUR, "y_train": LABELS},
        {"train_images": COLOUR.astype(int), "train_labels": np.eye(3)[LABELS]},
        {"arr_0": COLOUR.transpose(0, 3, 1, 2), "arr_1": LABELS.astype(float)},
        {"faces": COLOUR, "target": LABELS[None]},
    ],
    ids=lambda arrays: " ".join(arrays),
)
def test_numpy_archives(write, arrays):
    images = read_images(write("a.npz", arrays))
    assert_pixels(images.pixels, COLOUR)
    assert images.labels.dtype == np.int64 and images.labels.tolist() == LABELS.tolist()


def test_an_array_of_an_unknown_name_is_not_taken_for_labels(write):
    images = read_images(write("a.npz", {"x": GREY, "ids": LABELS}))
    assert images.labels is None
    assert images.remarks == ("left out 1 array other than x: ids",)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("y.txt", "0\n2\n1\n2\n1\n", [0, 2, 1, 2, 1]),
        ("y.csv", "kind\ncat\ndog\ncat\ndog\nemu\n", ["cat", "dog", "cat", "dog", "emu"]),
        ("y.csv", "id,label\n1,7\n2,8\n3,7\n4,8\n5,9\n", [7, 8, 7, 8, 9]),
        ("y.csv", "label;id\n7;0\n8;1\n7;2\n8;3\n9;4\n", [7, 8, 7, 8, 9]),
        ("y.csv", "1,0\n0,1\n0,1\n1,0\n0,1\n", [0, 1, 1, 0, 1]),
        ("y.npy", np.array([b"a", b"b", b"a", b"c", b"a"]), list("abaca")),
        ("y.npz", {"y": LABELS + 1, "x": GREY}, [1, 3, 2, 3, 2]),
    ],
)
def test_label_files_replace_the_labels_inside(write, name, content, expected):
    images = read_images(write("x.npz", {"x": GREY, "y": LABELS}), write(name, content))
    assert images.labels.tolist() == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("y", idx(LABELS[:4]), "x.npy has 5 images, and y has 4 labels"),
        ("y", idx(GREY), "swapped"),
        ("y.txt", "0\n1\n2\n", "x.npy has 5 images, and y.txt has 3 labels"),
        ("y.txt", "0\n1\n2\n0\n1\n2\n", "x.npy has 5 images, and y.txt has 6 labels"),
        ("y.npy", np.array([0, 1, np.nan, 1, 0]), "row 3: the label is missing"),
        ("y.npy", np.ones((5, 3)), "3 values for each image"),
        ("y.png", GREY[0], "swapped"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_labels(write, name, content, message):
    assert message in refusal(write("x.npy", GREY), write(name, content))


@pytest.mark.parametrize("suffix", ["", ".png"])
def test_labels_find_their_pictures_by_name(write, here, suffix):
    for number in (1, 2, 10):
        write(f"flat/{number}.png", GREY[0])
    rows = f"file,kind\n10{suffix},ten\n1{suffix},one\n2{suffix},two\n"
    images = read_images(here / "flat", write("y.csv", rows))
    assert images.files == ("1.png", "2.png", "10.png")
    assert images.labels.tolist() == ["one", "two", "ten"]


@pytest.mark.parametrize(
    "rows", ["a.png,1\nb.png,2\na.bmp,3\n", "file,y\nflat/b.png,2\nc.png,9\na.bmp,3\na.png,1\n"]
)
def test_a_table_of_names_may_lack_a_header_or_have_more_rows(write, here, rows):
    for name in ("a.bmp", "a.png", "b.png"):
        write(f"flat/{name}", GREY[0])
    assert read_images(here / "flat", write("y.csv", rows)).labels.tolist() == [3, 1, 2]
    assert "no row for 2 of 3 files" in refusal(here / "flat", write("y.csv", "b.png,2\n"))


def test_a_counter_that_names_only_some_numbered_pictures_is_ignored(write, here):
    for number in (1, 2, 3):
        write(f"flat/{number}.png", GREY[0])
    images = read_images(here / "flat", write("y.csv", ",kind\n0,a\n1,b\n2,a\n"))
    assert images.labels.tolist() == ["a", "b", "a"]
    assert "in the order of their names" in images.remarks[-1]


def test_a_folder_for_each_class(write, here):
    names = ("cat/2.PNG", "cat/10.png", "cat/old/1.png", "dog/a.bmp", "train/a.png")
    for name, image in zip(names, COLOUR):
        write(name, image)
    for name in ("cat/._2.png", "cat/Thumbs.db", "__MACOSX/cat/2.png", ".cache/1.png", "a.txt"):
        write(name, b"litter")
    write("cover.png", GREY[0])
    (here / "emu").mkdir()
    (here / "cat" / "loop").symlink_to(here)
    images = read_images(here)
    assert_pixels(images.pixels, COLOUR)
    assert images.files == names
    assert images.labels.tolist() == ["cat", "cat", "cat", "dog", "train"]
    assert [each.split(": ")[1] for each in images.remarks] == ["a.txt", "emu", "cover.png"]


def test_a_folder_without_pictures_lists_its_files(write, here):
    write("images-ubyte", idx(GREY))
    assert "name the one with images: images-ubyte" in refusal(here)


def test_all_unreadable_pictures_are_counted_in_one_error(write, here):
    for suffix in ("jpg", "png"):
        whole = write(f"cat/good.{suffix}", PHOTO).read_bytes()
        write(f"cat/cut.{suffix}", whole[: len(whole) // 2])
    for number in range(5):
        write(f"dog/{number}.jpg", "<html>")
    said = refusal(here)
    assert "7 of 9 pictures" in said and said.endswith("and 2 more.")
    assert "cat/cut.jpg (image file is truncated" in said and "cat/cut.png" in said
    assert "dog/0.jpg (not a picture" in said and "good" not in said


def palette():
    picture = Image.new("P", (4, 4), 1)
    picture.putpalette([0, 0, 0, 200, 100, 50])
    return picture


@pytest.mark.parametrize(
    ("picture", "options", "expected"),
    [
        (Image.new("1", (4, 4), 1), {}, [255]),
        (Image.new("L", (4, 4), 9), {"transparency": 9}, [255]),
        (Image.new("LA", (4, 4), (0, 51)), {}, [204]),
        (Image.new("RGB", (4, 4), (7, 7, 7)), {}, [7]),
        (Image.new("RGBA", (4, 4), (255, 0, 0, 51)), {}, [255, 204, 204]),
        (palette(), {}, [200, 100, 50]),
        (palette(), {"transparency": bytes([255, 51])}, [244, 224, 214]),
        (palette(), {"format": "GIF"}, [200, 100, 50]),
        (Image.new("CMYK", (4, 4), (0, 255, 255, 0)), {"format": "JPEG"}, [255, 0, 0]),
        (Image.new("L", (4, 4), 80), {"format": "JPEG", "exif": b"Exif\0\0damaged"}, [80]),
        (Image.new("L", (4, 4), 80), {"exif": turned(6).tobytes()[:-8]}, [80]),
    ],
)
def test_kinds_of_picture(write, picture, options, expected):
    images = read_images(write("a.png", picture, **options))
    assert_pixels(images.pixels, np.broadcast_to(expected, (1, 4, 4, len(expected))))
    assert images.files == ("a.png",) and images.labels is None


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_exif_orientation(write, name, orientation):
    path = write(name, COLOUR[0], exif=turned(orientation))
    with Image.open(path) as picture:
        expected = np.asarray(ImageOps.exif_transpose(picture))[None]
        assert_pixels(as_pixels([picture], "X"), expected)
    assert_pixels(read_images(path).pixels, expected)


def test_a_sideways_photo_is_shrunk_upright(write):
    ramp = np.add.outer(np.linspace(0, 150, 401), np.linspace(0, 100, 203)).astype(np.uint8)
    path = write("a.jpg", np.rot90(ramp), exif=turned(6))
    expected = np.asarray(Image.fromarray(ramp).resize((10, 20), Image.Resampling.BILINEAR))
    np.testing.assert_allclose(read_images(path, size=(20, 10)).pixels[0, ..., 0], expected, atol=2)


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([(128, 128)] * 2, (128, 128)),
        ([(224, 224)] * 2, (64, 64)),
        ([(375, 500), (500, 375), (375, 500)], (56, 72)),
        ([(28, 28), (28, 28), (300, 200)], (28, 28)),
        ([(2, 9000)], (2, 4296)),
    ],
)
def test_the_default_size(write, here, sizes, expected):
    for place, size in enumerate(sizes):
        write(f"{place}.png", np.zeros(size, np.uint8))
    images = read_images(here)
    assert images.pixels.shape == (len(sizes), *expected, 1)
    resized = len(sizes) - sizes.count(expected)
    remarks = [f"resized {resized} of {len(sizes)}"] if resized else []
    assert [each.split(" picture")[0] for each in images.remarks] == remarks


@pytest.mark.parametrize("is_grey", [False, True])
def test_prediction_sees_the_pixels_that_training_saw(write, here, is_grey):
    for place in range(40):
        picture = Image.fromarray(PHOTO).resize((100 + 9 * place, 150))
        picture = picture.convert("L" if is_grey else "RGB").convert(["L", "RGB"][place % 2])
        write(f"{place % 2}/{place}.{['png', 'jpg', 'jpg'][place % 3]}", picture)
    images = read_images(here)
    _, height, width, channels = images.pixels.shape
    assert channels == (1 if is_grey else 3)
    for name, expected in zip(images.files, images.pixels):
        alone = read_images(here / name, size=(height, width), channels=channels)
        assert_pixels(alone.pixels, expected[None])


@pytest.mark.parametrize("size", [None, (9, 4)])
@pytest.mark.parametrize(("image", "channels"), [(PHOTO, 1), (PHOTO, 3), (GREY[0], 3)])
def test_an_array_conforms_as_its_picture_does(write, image, channels, size):
    expected = read_images(write("a.png", image), size=size, channels=channels).pixels
    assert expected.shape == (1, *(size or image.shape[:2]), channels)
    array = write("a.npy", image[None])
    assert_pixels(read_images(array, size=size, channels=channels).pixels, expected)


def test_what_cannot_conform(write):
    floats = write("floats.npy", COLOUR / 255)
    grey = read_images(floats, channels=1).pixels[..., 0]
    np.testing.assert_allclose(grey, COLOUR @ [0.299, 0.587, 0.114] / 255, atol=1e-4)
    assert "floats.npy has images of 6x7, and 8x8" in refusal(floats, size=(8, 8))
    assert "2 channels, not of 3" in refusal(write("two.npy", COLOUR[..., :2]), channels=3)
    picture = write("a.png", GREY[0])
    assert "1 or 3 channels" in refusal(picture, channels=2)
    assert "cannot have 0x5" in refusal(picture, size=(0, 5))
    assert "GB of memory" in refusal(picture, size=(10**7, 10**7))


def test_pillow_is_needed_only_to_decode_or_resize(write, here, monkeypatch):
    files = write("x", idx(COLOUR)), write("x.bin", cifar(CIFAR, LABELS)), write("x.npy", COLOUR)
    script = f"""
        import sys, pathlib
        from brisknet.data.images import read_images
        for name in {[str(here / each) for each in files]}:
            read_images(pathlib.Path(name), channels=1)
        print("PIL" in sys.modules)
    """
    assert run_python(script) == "False"
    picture = write("a.png", GREY[0])
    monkeypatch.setitem(sys.modules, "PIL", None)
    assert refusal(picture).startswith('reading a.png needs an extra: pip install ".[images]"')
    assert '".[images]"' in refusal(files[0], size=(3, 3))


def test_what_holds_images(write, here):
    images = {
        "x.gz": idx(GREY),
        "cut-ubyte": b"",
        "x.bin": cifar(CIFAR, LABELS)[:-1],
        "x.npy": GREY,
        "x.npz": {"x_train": COLOUR, "y_train": LABELS},
        "pets/cat/1.JPG": GREY[0],
    }
    others = {
        "t.csv.gz": "a,b\n1,2\n",
        "t.npy": GREY[0],
        "t.npz": {"X": GREY[0], "extra": GREY},
        "bad.npz": b"",
        "fann.bin": "1 1 1\n0\n1\n",
        "sounds/yes/1.wav": b"RIFF",
    }
    for name, content in (images | others).items():
        assert holds_images(write(name, content)) == (name in images), name
    assert holds_images(here / "pets")
    assert not holds_images(here / "sounds") and not holds_images(here / "gone.png")


@pytest.mark.parametrize("array", [GREY, COLOUR, COLOUR.astype(np.float32)])
def test_ready_pixels_are_not_copied(array):
    assert np.shares_memory(as_pixels(array, "X"), array)


def test_other_forms_of_pixels():
    objects = np.empty(5, object)
    objects[:] = list(COLOUR)
    pictures = [Image.fromarray(each) for each in COLOUR]
    for form in (COLOUR.tolist(), list(COLOUR), objects, pictures, np.asfortranarray(COLOUR)):
        assert_pixels(as_pixels(form, "X"), COLOUR)
    for array in (GREY.astype(int) - 200, GREY.astype(int) + 200, GREY.astype(float), GREY > 99):
        assert_pixels(as_pixels(array, "X"), array, np.float32)
    mixed = as_pixels([palette(), Image.new("L", (4, 4), 9)], "X")
    assert mixed[:, 0, 0].tolist() == [[200, 100, 50], [9, 9, 9]]


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((5, 784)), "reshape it"),
        (np.zeros(5), "and images need"),
        (None, "and images need"),
        ([], "is empty"),
        (np.zeros((0, 8, 8)), "is empty"),
        (np.zeros((5, 3, 8, 8)), r"transpose\(0, 2, 3, 1\)"),
        (PHOTO, "one colour image"),
        (Image.new("L", (4, 4)), "Put it in a list"),
        ([GREY[0], GREY[1, :3]], r"image 1 .* has the shape \(3, 7\)"),
        ([[[1, 2], [3]]], "uneven"),
        ([GREY[0], GREY[1] * np.nan], "NaN, first in image 1"),
        (np.full((1, 2, 2), 1e300), "too large for float32, first in image 0"),
        (GREY.astype(str), "real numbers"),
        (np.ma.masked_less(GREY, 99), "masked"),
        (scipy.sparse.eye(3), "sparse"),
    ],
)
def test_what_is_not_pixels(array, message):
    with pytest.raises(BrisknetError, match=f"^X.*{message}"):
        as_pixels(array, "X")


def test_real_mnist(shared_data):
    names = ("t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz")
    images = read_images(*(shared_data / "mnist" / name for name in names))
    assert images.pixels.shape == (10_000, 28, 28, 1)
    assert images.labels[:5].tolist() == [7, 2, 1, 0, 4]
    assert images.pixels.mean() / 255 == pytest.approx(0.1325, abs=1e-4)


def test_real_cifar(shared_data):
    images = read_images(shared_data / "cifar10")
    assert images.pixels.shape == (10_000, 32, 32, 3)
    assert images.labels[:3].tolist() == ["frog", "truck", "truck"]
    assert images.pixels[0, 0, :2].tolist() == [[59, 62, 63], [43, 46, 45]]
