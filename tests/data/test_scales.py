"""Pixels and signals on another scale than training's, and pictures of more than 8 bits."""

import struct
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image
from sequence_files import write_wav

import brisknet
from brisknet import BrisknetError, BrisknetWarning, Windows
from brisknet.data.images import as_pixels, open_images
from brisknet.data.scales import PixelScale
from brisknet.formats import model_file

RANDOM = np.random.default_rng(0)
LABELS = np.arange(40) % 2
STROKES = (RANDOM.integers(256, size=(40, 8, 8, 1)) * (RANDOM.random((40, 8, 8, 1)) < 0.3)).astype(
    "B"
)
STROKES[:, 0, 0] = 255
PHOTOS = RANDOM.normal(120, 60, (40, 8, 8, 3)).clip(0, 255).astype("B")
SCALES = {
    "bytes": lambda pixels: pixels,
    "shares": lambda pixels: pixels / 255,
    "from -1": lambda pixels: pixels / 127.5 - 1,
    "standardised": lambda pixels: (pixels - pixels.mean()) / pixels.std(),
    "16 bits": lambda pixels: pixels.astype("u2") * 257,
}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scale_of(pixels, is_measured):
    pixels = as_pixels(pixels, "X")
    if is_measured:
        return PixelScale.of(pixels)
    return PixelScale.inferred(pixels.mean((0, 1, 2)), pixels.std((0, 1, 2)))


def refuses(scale, pixels):
    try:
        scale.require(as_pixels(pixels, "X"), "X")
    except BrisknetError:
        return True
    return False


@pytest.mark.parametrize("is_measured", [True, False])
@pytest.mark.parametrize("pixels", [STROKES, PHOTOS], ids=["strokes", "photos"])
@pytest.mark.parametrize("learnt", SCALES)
def test_only_the_scale_of_training_is_taken(learnt, pixels, is_measured):
    scale = scale_of(SCALES[learnt](pixels), is_measured)
    centred = {"from -1", "standardised"}
    for name, change in SCALES.items():
        if is_measured or {name, learnt} != centred:
            assert refuses(scale, change(pixels)) == (name != learnt), name
    odd = [pixels[0] // 20, pixels[0] // 100, 0 * pixels[0], 0 * pixels[0] + 255, 255 - pixels[0]]
    for image in SCALES[learnt](np.array([*odd, *pixels])):
        assert not refuses(scale, image[None])


@pytest.mark.parametrize("is_measured", [True, False])
def test_one_image_is_refused_for_what_no_light_could_cause(is_measured):
    of_bytes, of_shares = (scale_of(each, is_measured) for each in (STROKES, STROKES / 255))
    assert refuses(of_bytes, STROKES[:1] / 255) and refuses(of_shares, STROKES[:1])
    assert refuses(of_bytes, SCALES["standardised"](STROKES)[:1])
    assert not refuses(of_bytes, STROKES[:1] * 0.02) and not refuses(of_bytes, STROKES // 20)
    assert not refuses(of_shares, STROKES / 255 + RANDOM.normal(0, 0.1, STROKES.shape))


def test_every_door_refuses_and_so_does_a_model_without_a_recorded_scale():
    model = brisknet.ConvNetClassifier(filters=2, filter_sizes=3, max_iter=1).fit(STROKES, LABELS)
    model.save("a.model")
    content = model_file.read(Path("a.model"))
    bare = replace(content.model, encoding=replace(content.model.encoding, scale=None))
    model_file.write(Path("bare.model"), replace(content, model=bare))
    np.savez("shares.npz", x=(shares := STROKES / 255), y=LABELS)
    for each in model, brisknet.load("a.model"), brisknet.load("bare.model"):
        for call in (
            lambda it: it.predict(shares),
            lambda it: it.score(shares, LABELS),
            lambda it: it.partial_fit(shares, LABELS),
            lambda it: it.fit(STROKES, LABELS, X_val=shares, y_val=LABELS),
            lambda it: brisknet.evaluate(it, "shares.npz"),
        ):
            with pytest.raises(BrisknetError, match="They seem to have been divided by 255"):
                call(each)


def test_signals_of_one_row_are_taken_as_given():
    signals = RANDOM.normal(size=(40, 1, 64, 17)) + LABELS[:, None, None, None]
    model = brisknet.ConvNetClassifier(max_iter=10, random_state=0).fit(signals, LABELS)
    assert model.score(signals, LABELS) == 1
    np.save("x.npy", signals)
    assert open_images(Path("x.npy"), None, None, None, False).pixels.shape == (40, 1, 64, 17)
    for_a_model = open_images(Path("x.npy"), None, (64, 17), 1, False).pixels
    np.testing.assert_allclose(for_a_model[..., 0], signals[:, 0], 1e-6)


def write_png(path, values):
    """Pillow writes no 16-bit colour."""

    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    height, width, channels = values.shape
    header = struct.pack(">2I5B", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = b"".join(b"\0" + each.astype(">u2").tobytes() for each in values)
    parts = chunk(b"IHDR", header), chunk(b"IDAT", zlib.compress(rows)), chunk(b"IEND", b"")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(parts))


def pictures(folder, images, scale=None, suffix=".png"):
    Path(folder).mkdir()
    for place, image in enumerate(images):
        path = Path(folder, f"{place}{suffix}")
        if image.dtype == "u2" and suffix == ".png":
            write_png(path, image)
        else:
            Image.fromarray(image.squeeze()).save(path)
    return open_images(Path(folder), None, None, None, False, scale=scale)


@pytest.mark.parametrize("factor", [1, 16, 257])
@pytest.mark.parametrize(
    ("pixels", "suffix"), [(STROKES, ".png"), (PHOTOS, ".png"), (STROKES, ".tif")]
)
def test_deep_pictures_keep_their_values_or_meet_those_of_bytes(pixels, suffix, factor):
    deep = (pixels := pixels[:4]).astype("u2") * factor
    images = pictures("deep", deep, suffix=suffix)
    np.testing.assert_array_equal(images.pixels, deep)
    mixed = pictures("mixed", [*pixels[:2], *deep[2:]], suffix=suffix)
    np.testing.assert_array_equal(mixed.pixels, pixels)
    np.testing.assert_array_equal(pictures("a", deep, PixelScale.of(pixels), suffix).pixels, pixels)
    scale = PixelScale.of(images.pixels, images.depth)
    np.testing.assert_allclose(pictures("b", pixels, scale, suffix).pixels, deep, 0.004)
    np.testing.assert_array_equal(
        pictures("dark", deep[:1] // 64, scale, suffix).pixels, deep[:1] // 64
    )


def test_bytes_and_full_words_in_16_bit_files_are_brought_together():
    words = STROKES[:4].astype("u2")
    np.testing.assert_array_equal(pictures("a", [*words[:2], *words[2:] * 257]).pixels, words)


@pytest.mark.parametrize("pixels", [STROKES, PHOTOS])
def test_deep_pictures_are_laid_over_white(pixels):
    deep, alpha = pixels[0].astype("u2") * 16, (STROKES[1] > 0).astype("u2") * 65535
    images = pictures("a", [np.dstack([deep, alpha])])
    np.testing.assert_array_equal(images.pixels[0], np.where(alpha, deep, 4095))


def test_a_transparent_value_of_a_deep_picture_is_white():
    Image.fromarray(np.array([[999, 5]], "u2")).save("a.png", transparency=999)
    assert open_images(Path("a.png"), None, None, None, False).pixels.ravel().tolist() == [1023, 5]


def test_a_model_without_a_recorded_depth_keeps_the_upper_byte():
    deep = STROKES.astype("u2") * 16
    images = pictures("a", deep, scale_of(deep >> 8, is_measured=False))
    np.testing.assert_array_equal(images.pixels, deep >> 8)
    np.testing.assert_array_equal(pictures("b", deep, scale_of(STROKES, False)).pixels, STROKES)


def test_a_turned_tiff_is_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    for image in PHOTOS[0, :5], STROKES[0, :5, :, 0].astype("u2") * 16:
        Image.fromarray(np.rot90(image)).save("a.tif", exif=exif)
        read = open_images(Path("a.tif"), None, None, None, False).pixels
        np.testing.assert_array_equal(read.squeeze(), image)


def test_pictures_of_floats():
    shares = (STROKES[:4] / 255).astype("f4")
    np.testing.assert_array_equal(pictures("a", shares, suffix=".tiff").pixels, shares)
    mixed = pictures("b", [STROKES[0], *shares[1:]], suffix=".tiff")
    np.testing.assert_array_equal(mixed.pixels, STROKES[:4])


TONES = [
    np.sin(np.arange(400) * (0.3 + label)) / 2 + RANDOM.normal(0, 0.02, 400) for label in LABELS
]
SAMPLES = [(each * 32767).astype(np.int16) for each in TONES]


def quick():
    return brisknet.MLPClassifier((8,), max_iter=1, random_state=0)


def test_integer_samples_and_floats_are_not_taken_for_each_other():
    for own, other, words in (TONES, SAMPLES, "they are about 3"), (SAMPLES, TONES, "were about 3"):
        model = quick().fit(Windows(own), LABELS)
        for count in 1, 40:
            with pytest.raises(BrisknetError, match=words):
                model.predict(other[:count])
        with pytest.raises(BrisknetError, match="another scale"):
            model.score(other, LABELS)
        for quiet in 0 * own[0], (own[0] / 300).astype(own[0].dtype):
            assert len(model.predict([quiet])) == 1
    assert len(quick().fit(Windows(TONES, normalise="utterance"), LABELS).predict(SAMPLES)) == 40


def test_a_sound_file_of_floats_that_holds_integers_is_refused():
    files = [write_wav(f"{place}.wav", each, 8000) for place, each in enumerate(TONES[:4])]
    model = quick().fit(Windows(files, 3), LABELS[:4])
    soundfile.write("loud.wav", SAMPLES[0].astype("f4"), 8000, "FLOAT")
    with pytest.raises(BrisknetError, match="they are floats that go far beyond 1"):
        model.predict("loud.wav")
    with pytest.warns(BrisknetWarning, match="padded 1 sequence"):
        assert len(model.predict(write_wav("quiet.wav", TONES[0][:50] / 1000, 8000))) == 1
