import cmath
import io
import math
import struct
import sys
import tracemalloc
import wave
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sequence_files import (
    MFCC,
    htk_record,
    pfile_bytes,
    write_bytes,
    write_htk,
    write_pfile,
    write_wav,
)

from brisknet.data.cells import Dialect
from brisknet.data.sequences.framing import LogMel
from brisknet.data.sequences.htk import htk_bytes
from brisknet.data.sequences.reading import holds_sequences, holds_stacked_sequences, open_sequences
from brisknet.data.sequences.wav import DEFAULT_BANDS
from brisknet.errors import BrisknetError

RANDOM = np.random.default_rng(0)
SENTENCES = [RANDOM.standard_normal((length, 3), np.float32) for length in (4, 2, 5)]
MARKS = [RANDOM.integers(5, size=len(each)) for each in SENTENCES]
FRAMES = SENTENCES[0]
STACK = RANDOM.standard_normal((3, 4, 2), np.float32)
SOUND = RANDOM.integers(-9000, 9000, 600, dtype=np.int16)
HEARD = LogMel(8000, DEFAULT_BANDS).frames(SOUND / np.float32(32768))
NAMES = ("a_ann_1", "a_bob_2", "b_ann_10")

in_one_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, content):
    if isinstance(content, np.ndarray):
        content = npy_bytes(content)
    return write_bytes(name, content.encode() if isinstance(content, str) else content)


def write_folder(*names):
    for name in names:
        write_htk(f"data/{name}", FRAMES)


def npy_bytes(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def sound_bytes(samples=SOUND, subtype="PCM_16", container="WAV", endian=None):
    soundfile.write(file := io.BytesIO(), samples, 8000, subtype, endian, container)
    return file.getvalue()


def patched(content, at, layout, *values):
    content = bytearray(content)
    struct.pack_into(layout, content, at, *values)
    return bytes(content)


def with_header(pfile, *changes):
    header = pfile[:32768]
    for old, new in changes:
        assert old.encode() in header
        header = header.replace(old.encode(), new.encode())
    return header[:32768].ljust(32768, b"\0") + pfile[32768:]


def source(path, labels=None, **options):
    return open_sequences(Path(path), labels and Path(labels), **options)


def read(path, labels=None, **options):
    return list(source(path, labels, **options).read())


def labels_of(path, labels=None, **options):
    return [np.asarray(each.labels).tolist() for each in read(path, labels, **options)]


def refusal(path, labels=None, **options):
    with pytest.raises(BrisknetError) as caught:
        read(path, labels, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def assert_frames(sequences, expected, tolerance=0):
    for each, frames in zip(sequences, expected, strict=True):
        assert each.frames.dtype == np.float32 and each.frames.shape == frames.shape
        np.testing.assert_allclose(each.frames, frames, rtol=0, atol=tolerance)


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@st.composite
def sentences(draw, shortest=0):
    width = draw(st.integers(1, 5))
    lengths = [*draw(st.lists(st.integers(shortest, 6), max_size=4)), draw(st.integers(1, 6))]
    values = st.floats(-100, 100, width=32)
    return [draw(arrays(np.float32, (length, width), elements=values)) for length in lengths]


class TestPfiles:
    def test_a_real_one(self, shared_data):
        path = shared_data / "formats" / "small.pfile"
        rows = list(struct.iter_unpack(">iiff", path.read_bytes()[32768:][: 923 * 16]))
        expected = [np.array([row[2:] for row in rows if row[0] == each]) for each in range(5)]
        assert_frames(read(path), expected)
        assert (source(path).labelled, source(path).floats) == (None, 923 * 2)

    @in_one_folder
    @given(sentences(), st.integers(0, 2), st.booleans(), st.booleans())
    def test_round_trip(self, frames, label_columns, table, repeat_counts):
        marks = [RANDOM.integers(-5, 2**31, (len(each), label_columns)) for each in frames]
        path = write_pfile("my_data", frames, marks, table=table, repeat_counts=repeat_counts)
        opened = source(path)
        assert holds_sequences(path) and opened.labelled == ("frame" if label_columns else None)
        assert len(opened.remarks) == (label_columns > 1)
        assert_frames(opened.read(), frames)
        for number, (each, expected) in enumerate(zip(opened.read(), marks, strict=True)):
            assert (each.name, each.place) == (str(number), f"my_data, sentence {number}")
            assert np.array_equal(each.labels, expected[:, 0] if label_columns else None)

    def test_the_keys_of_labels_may_be_absent(self):
        changes = ("-first_label_column 5\n", ""), ("-num_labels 0\n", "")
        assert_frames(
            read(write("a.pfile", with_header(pfile_bytes(SENTENCES), *changes))), SENTENCES
        )

    def test_sentences_span_the_blocks_of_a_scan(self, monkeypatch):
        monkeypatch.setattr("brisknet.data.sequences.pfile._WORDS_AT_ONCE", 15)
        assert_frames(read(write_pfile("a.pfile", SENTENCES, table=False)), SENTENCES)

    @pytest.mark.parametrize(
        ("old", "new", "words"),
        [
            ("ddfff", "ddffd", "-format 'ddffd'"),
            ("ddfff", "2d999999999f", "-format"),
            ("nrow 11", "nrow 10", "nrow 10, where 11"),
            ("version 0", "version 1", "version 1"),
            ("-num_frames 11", "-num_frames -1", "no count for -num_frames"),
            ("-num_frames 11", "-num_frames 0", "no frames"),
            ("-end", "", "cut short or damaged: its header has no -end"),
            ("-pfile_header", "pfile", "no pfile"),
        ],
    )
    def test_a_header_at_odds_with_itself(self, old, new, words):
        message = refusal(write("a.pfile", with_header(pfile_bytes(SENTENCES), (old, new))))
        assert message.startswith("a.pfile") and words in message

    @pytest.mark.parametrize(
        ("table", "at", "value", "words"),
        [
            (True, -4, 10, "table of sentences"),
            (True, -8, 3, "table of sentences"),
            (True, -8, 7, "sentence 1"),
            (True, 32768 + 24, 3, "sentence 0"),
            (False, 32768 + 20, 1, "3 sentences"),
            (False, -20, 3, "3 sentences"),
        ],
    )
    def test_rows_at_odds_with_their_numbers(self, table, at, value, words):
        content = patched(pfile_bytes(SENTENCES, table=table), at, ">i", value)
        assert words in refusal(write("a.pfile", content))

    @pytest.mark.parametrize("table", [True, False])
    def test_a_large_one_streams(self, table):
        rows = np.zeros((300, 300, 64), ">i4")
        rows[..., :2] = np.stack(np.indices((300, 300)), axis=-1)
        lines = ["-pfile_header size 32768", "-num_sentences 300", "-num_frames 90000"]
        lines += ["-num_features 62", f"-sent_table_data offset {rows.size}" * table, "-end"]
        starts = (300 * np.arange(301)).astype(">i4")
        write("a.pfile", "\n".join(lines).encode().ljust(32768) + rows.tobytes() + starts.tobytes())
        peak = peak_bytes(lambda: sum(1 for _ in source("a.pfile").read()))
        assert peak < rows.nbytes / (20 if table else 2)


class TestHtk:
    def test_a_real_one(self, shared_data):
        path = shared_data / "formats" / "mfcc_d_a_0.htk"
        assert_frames(
            read(path), [np.array(list(struct.iter_unpack(">39f", path.read_bytes()[12:])))]
        )
        assert (source(path).period, source(path).floats) == (0.01, 623 * 39)

    @in_one_folder
    @given(sentences(shortest=1), st.booleans(), st.booleans(), st.sampled_from("<>"))
    def test_round_trip(self, frames, compressed, checksum, order):
        options = {"compressed": compressed, "checksum": checksum, "order": order}
        path = write(
            "features", b"".join(htk_record(each, 0.02, MFCC, **options) for each in frames)
        )
        assert holds_sequences(path) and source(path).period == 0.02
        assert_frames(read(path), frames, 0.002 * compressed)

    def test_records_go_by_number_only_if_there_are_several(self):
        write("all_of_it.htk", b"".join(map(htk_record, SENTENCES)))
        last = read("all_of_it.htk")[2]
        assert (last.name, last.place, last.labels) == ("2", "all_of_it.htk, sequence 2", None)
        (only,) = read(write_htk("data/one.htk", FRAMES))
        assert (only.name, only.place) == ("one.htk", str(Path("data/one.htk")))

    @pytest.mark.parametrize(("kind", "name"), [(0, "WAVEFORM"), (5, "IREFC"), (10, "DISCRETE")])
    def test_kinds_of_integers(self, kind, name):
        content = struct.pack(">iihh", 3, 625, 2, kind) + bytes(6)
        assert f"a.htk is of HTK's kind {name}" in refusal(write("a.htk", content))

    def test_records_of_two_widths(self):
        write("a.htk", htk_record(FRAMES) + htk_record(FRAMES[:, :2]))
        assert "3 features every 0.01 s, and sequence 1 has 2" in refusal("a.htk")

    def test_writing(self):
        assert htk_bytes(FRAMES.T, 0.0125) == htk_record(FRAMES.T, 0.0125)
        assert len(htk_bytes(np.zeros((1, 8191)), 0.01)) == 12 + 4 * 8191
        with pytest.raises(BrisknetError, match="8,191 values a frame, not 8,192"):
            htk_bytes(np.zeros((1, 8192)), 0.01)


def slow_log_mel(samples, rate, bands):
    length, hop = round(rate / 40), round(rate / 100)
    points = 2 ** math.ceil(math.log2(length))
    top = 2595 * math.log10(1 + rate / 2 / 700)
    edges = [700 * (10 ** (top * each / (bands + 1) / 2595) - 1) for each in range(bands + 2)]
    emphasised = [now - 0.97 * before for now, before in zip(samples, [0, *samples])]
    for start in range(0, len(samples) - length + 1, hop):
        piece = [
            emphasised[start + at] * (0.54 - 0.46 * math.cos(math.tau * at / (length - 1)))
            for at in range(length)
        ]
        powers = {
            line * rate / points: abs(
                sum(
                    x * cmath.exp(-1j * math.tau * line * at / points) for at, x in enumerate(piece)
                )
            )
            ** 2
            for line in range(points // 2 + 1)
        }
        yield [
            math.log(
                sum(
                    power
                    * max(0, min((hertz - low) / (peak - low), (high - hertz) / (high - peak)))
                    for hertz, power in powers.items()
                )
            )
            for low, peak, high in zip(edges, edges[1:], edges[2:])
        ]


class TestSound:
    @pytest.mark.parametrize(("rate", "bands"), [(8000, 17), (16000, 40)])
    def test_frames_follow_the_textbook(self, rate, bands):
        expected = np.array(list(slow_log_mel((SOUND / 32768).tolist(), rate, bands)))
        opened = source(write_wav("a.wav", SOUND, rate), bands=bands)
        assert_frames(opened.read(), [expected], 1e-3)
        assert (opened.sound, opened.period) == (LogMel(rate, bands), 0.01)
        assert opened.floats == expected.size

    @in_one_folder
    @given(st.integers(0, 500), st.integers(1, 3), st.sampled_from([8000, 11025]))
    def test_round_trip_averages_channels(self, length, channels, rate):
        path = write_wav("a.wav", RANDOM.uniform(-1, 1, (length, channels)), rate)
        with wave.open(str(path)) as file:
            samples = np.frombuffer(file.readframes(length), np.int16).reshape(length, channels)
        mean = (samples.mean(axis=1) / 32768).astype(np.float32)
        sound = LogMel(rate, DEFAULT_BANDS)
        padded = np.pad(mean, (0, max(0, sound.frame_samples - length) if length else 0))
        assert_frames(read(path), [sound.frames(padded)], 1e-3)

    @pytest.mark.parametrize(
        ("subtype", "container", "endian"),
        [
            ("PCM_24", "WAVEX", None),
            ("FLOAT", "WAV", None),
            ("ULAW", "WAV", None),
            ("PCM_16", "WAV", "BIG"),
            ("PCM_16", "RF64", None),
            ("PCM_16", "NIST", None),
        ],
    )
    def test_other_encodings_whole_and_cut(self, subtype, container, endian):
        content = sound_bytes(SOUND / 32768, subtype, container, endian)
        assert_frames(read(write("a.WAV", content)), [HEARD], 0.5 if subtype == "ULAW" else 0.01)
        assert refusal(write("a.WAV", content[:-10])).startswith("a.WAV is cut short")

    @pytest.mark.parametrize("whole", [0, 8, 36, 0xFFFFFFFF, 36 + SOUND.nbytes])
    @pytest.mark.parametrize("length", [0, 0xFFFFFFFF, 0x7FFFF000, 0x7FFFEFFC, 2**31 - 1, 2**31])
    def test_the_placeholders_of_streaming_recorders(self, whole, length):
        content = patched(patched(sound_bytes(), 4, "<I", whole), 40, "<I", length)
        assert_frames(read(write("a.wav", content)), [HEARD])

    def test_chunks_around_the_sound(self):
        note = b"JUNK" + struct.pack("<I", 501) + bytes(502)
        for samples, expected in (SOUND, HEARD), (SOUND[:0], HEARD[:0]):
            plain = sound_bytes(samples)
            content = plain[:36] + note + plain[36:] + note
            write("a.wav", patched(content, 4, "<I", len(content) - 8))
            assert_frames(read("a.wav"), [expected])

    @pytest.mark.parametrize("rate", [11025, 16000, 44100])
    def test_mixed_rates_are_brought_to_the_lowest_without_aliases(self, rate):
        def chord(rate, pitches):
            times = np.arange(rate // 2) / rate
            return sum(np.sin(math.tau * each * times) for each in pitches) / 40

        heard = range(60, 3700, 120)
        write_wav("data/a.wav", chord(8000, heard), 8000)
        write_wav("data/b.wav", chord(rate, [*heard, 4600, 5000])[:, None].repeat(2, 1), rate)
        opened = source("data")
        slow, fast = (each.frames for each in opened.read())
        np.testing.assert_allclose(fast[2:-2], slow[2:-2], atol=0.02)
        assert opened.sound.rate == 8000 and f"b.wav from {rate:,} Hz" in opened.remarks[0]

    def test_bands_that_a_slower_file_lacks_continue_its_highest(self):
        write_wav("a.wav", SOUND, 8000)
        frames = read("a.wav", sound=LogMel(16000, 17))[0].frames
        assert frames.shape == HEARD.shape and (frames[:, 13:] == frames[:, 12:13]).all()
        assert frames[:, 12].mean() == pytest.approx(HEARD[:, -1].mean(), abs=1.5)

    def test_flac(self):
        assert_frames(read(write("a.FLAC", sound_bytes(container="FLAC"))), [HEARD])

    def test_a_models_sound_is_used(self):
        write_wav("a.wav", SOUND, 8000)
        assert read("a.wav", sound=LogMel(8000, 5))[0].frames.shape[1] == 5
        assert "takes 5 bands" in refusal("a.wav", sound=LogMel(8000, 5), bands=6)
        assert source(write_htk("a.htk", FRAMES), sound=LogMel(8000, 5)).sound is None

    def test_bands_must_each_have_a_frequency(self):
        write_wav("a.wav", SOUND, 8000)
        assert read("a.wav", bands=86)[0].frames.min() > -20
        for bands in 0, 87, 10**9:
            assert "from 1 to 86 for the 8,000 Hz of a.wav" in refusal("a.wav", bands=bands)
        assert "a.htk holds features" in refusal(write_htk("a.htk", FRAMES), bands=10)

    @pytest.mark.parametrize("rate", [1, 2**30])
    def test_absurd_rates(self, rate):
        assert f"a.wav has a sample rate of {rate:,}" in refusal(write_wav("a.wav", SOUND, rate))

    def test_without_soundfile(self, monkeypatch):
        monkeypatch.setitem(sys.modules, "soundfile", None)
        assert 'pip install ".[audio]"' in refusal(write_wav("a.wav", SOUND, 8000))


class TestArrays:
    @pytest.mark.parametrize("dtype", ["<f4", ">f8", "i2", "?"])
    @pytest.mark.parametrize("order", "CF")
    def test_a_stack(self, dtype, order):
        stack = np.array(3 * STACK, dtype, order=order)
        path = write("my_stack.npy", stack)
        assert holds_stacked_sequences(path) and not holds_sequences(path)
        assert_frames(read(path), stack.astype(np.float32))
        assert source(path).labelled is None and read(path)[1].place == "my_stack.npy, sequence 1"

    def test_a_stack_streams(self):
        path = write("a.npy", np.zeros((100, 200, 100), np.float32))
        assert peak_bytes(lambda: sum(1 for _ in source(path).read())) < 1e6

    def test_a_folder_of_signals_or_of_frames(self):
        write("signals/a.npy", FRAMES[:, 0])
        write("frames/a.npy", np.asfortranarray(FRAMES))
        assert_frames(read("signals") + read("frames"), [FRAMES[:, :1], FRAMES])

    @pytest.mark.parametrize(
        "array",
        [STACK.astype(object), STACK.astype(complex), STACK[None], STACK[:, :0], np.array(1.0)],
    )
    def test_others_are_refused(self, array):
        assert refusal(write("a.npy", array)).startswith(f"a.npy has the shape {array.shape}")


SAMPLES = {
    "a.pfile": pfile_bytes(SENTENCES, MARKS),
    "bare.pfile": pfile_bytes(SENTENCES, MARKS, table=False, repeat_counts=True),
    "a.htk": htk_record(FRAMES),
    "packed.htk": htk_record(FRAMES, compressed=True, checksum=True),
    "a.wav": sound_bytes(SOUND[:220]),
    "long.wav": sound_bytes(SOUND[:220], container="RF64"),
    "sphere.wav": sound_bytes(SOUND[:220], container="NIST"),
    "a.npy": npy_bytes(STACK),
}


def places_in(content):
    """Mostly in the headers and at the end, since a pfile is mostly padding."""
    last = len(content) - 1
    ranges = (0, min(last, 47)), (0, min(last, 280)), (max(0, last - 280), last), (0, last)
    return st.one_of(*(st.integers(*each) for each in ranges))


class TestDamage:
    @pytest.mark.parametrize("name", SAMPLES)
    @in_one_folder
    @given(data=st.data())
    def test_any_truncation_is_found_on_opening(self, name, data):
        path = write(name, SAMPLES[name][: data.draw(places_in(SAMPLES[name]))])
        assert holds_sequences(path) == (name != "a.npy")
        with pytest.raises(BrisknetError, match=name):
            source(path)

    @pytest.mark.sampled(every=3)
    @pytest.mark.parametrize("name", SAMPLES)
    @settings(in_one_folder, max_examples=120)
    @given(data=st.data())
    def test_changed_bytes_give_frames_or_a_message(self, name, data):
        content = bytearray(SAMPLES[name])
        values = st.integers(0, 255) | st.sampled_from(b"0123456789 \n-\0\xff")
        changes = st.dictionaries(places_in(content), values, min_size=1, max_size=3)
        for place, value in data.draw(changes).items():
            content[place] = value
        holds_stacked_sequences(path := write(name, content))
        try:
            opened = source(path)
            assert sum(each.frames.size for each in opened.read()) == opened.floats
        except BrisknetError as error:
            assert name in str(error)

    @pytest.mark.parametrize(
        ("name", "content"),
        [
            ("a.pfile", with_header(SAMPLES["a.pfile"], ("frames 11", "frames 100000000"))),
            ("a.pfile", with_header(SAMPLES["a.pfile"], ("features 3", "features 100000000"))),
            ("a.pfile", with_header(SAMPLES["a.pfile"], ("sentences 3", "sentences 100000000"))),
            ("a.pfile", with_header(SAMPLES["bare.pfile"], ("sentences 3", "sentences 100000000"))),
            ("a.htk", patched(SAMPLES["a.htk"], 0, ">i", 10**8)),
            ("a.wav", patched(SAMPLES["a.wav"], 40, "<I", 2**30)),
            ("a.wav", patched(SAMPLES["long.wav"], 28, "<Q", 2**40)),
            ("a.npy", SAMPLES["a.npy"].replace(b"(3, 4, 2), }        ", b"(300000000, 4, 2), }")),
        ],
        ids=range(8),
    )
    def test_a_lying_header_allocates_little(self, name, content):
        message = refusal(write(name, content))
        assert message.startswith(name) and "header promises" in message
        assert peak_bytes(lambda: refusal(name)) < 300_000

    @pytest.mark.parametrize("name", ["a.pfile", "a.htk", "a.wav", "a.npy"])
    def test_a_file_that_changes_after_opening(self, name):
        opened = source(path := write(name, SAMPLES[name]))
        write(name, SAMPLES[name][:-20])
        for _ in "shortened", "removed":
            with pytest.raises(BrisknetError, match=name):
                list(opened.read())
            path.unlink(missing_ok=True)


class TestFolders:
    def test_subfolders_are_classes(self):
        write_folder("2/10.htk", "2/9.MFC", "10/deep/1.htk", "stray.htk", "2/.hidden.htk")
        write("data/notes.txt", "hello")
        opened = source("data")
        assert [(each.name, each.labels) for each in opened.read()] == [
            ("2/9.MFC", "2"),
            ("2/10.htk", "2"),
            ("10/deep/1.htk", "10"),
        ]
        assert opened.files[0] == Path("data/2/9.MFC").resolve()
        assert "notes.txt" in opened.remarks[0] and "stray.htk" in opened.remarks[1]
        assert labels_of("data", needs_labels=False) == [None] * 4

    @pytest.mark.parametrize(
        ("names", "classes"),
        [
            ("7_a 7-b_c 10_a", ["7", "7", "10"]),
            ("7_a 7_b 8", [None] * 3),
            ("1_a 2_a 3_a", [None] * 3),
        ],
    )
    def test_names_start_with_classes(self, names, classes):
        write_folder(*(f"{name}.htk" for name in names.split()))
        assert labels_of("data") == classes
        assert len(source("data").remarks) == any(classes)
        assert source("data", needs_labels=False).remarks == ()

    def test_a_single_file(self):
        write_wav("7_theo.wav", SOUND, 8000)
        assert labels_of("7_theo.wav") == ["7"]
        assert source("7_theo.wav", needs_labels=False).labelled is None

    def test_patterns(self):
        write_folder("1_0.htk", "1_5.htk", "2_0.htk", "._3_0.htk", "x/ann.htk", "y/ann.htk")
        assert labels_of("data/*_[0-4].htk") == ["1", "2"]
        for pattern in "data/*/ann.htk", "data/[xy]", "data/**/a*":
            assert [each.name for each in read(pattern)] == ["x/ann.htk", "y/ann.htk"]
            assert labels_of(pattern) == ["x", "y"]
        assert "matches no" in refusal("data/*.wav") and "matches no" in refusal("absent/*.wav")

    def test_brackets_in_a_real_name_are_no_pattern(self):
        write_htk("take [1]/a_[2].htk", FRAMES)
        for path in "take [1]", "take [1]/a_[2].htk", "take [1]/*.htk":
            assert len(read(path)) == 1

    def test_the_files_of_a_test_are_left_out(self):
        write_folder("1_0.htk", "1_5.htk", "1_6.htk", "2_0.htk", "2_5.htk")
        opened = source("data", without=source("data/*_0.htk").files)
        assert [each.name for each in opened.read()] == ["1_5.htk", "1_6.htk", "2_5.htk"]
        assert "left out 2 files" in opened.remarks[0] and len(opened.files) == 3
        assert "no files besides" in refusal("data", without=source("data").files)

    def test_files_of_any_suffix_and_of_many_sentences(self):
        write_pfile("data/a_1.x", SENTENCES[:2], MARKS[:2])
        write_pfile("data/a_2.x", SENTENCES[2:], MARKS[2:])
        assert [each.name for each in read("data")] == ["a_1.x:0", "a_1.x:1", "a_2.x:0"]
        assert labels_of("data") == [each.tolist() for each in MARKS]

    @pytest.mark.parametrize(
        ("frames", "period", "words"),
        [(FRAMES[:, :2], 0.01, "2 features a frame"), (FRAMES, 0.02, "a frame every 0.02 s")],
    )
    def test_an_odd_file(self, frames, period, words):
        write_folder("a.htk", "b.htk")
        write_htk("data/c.htk", frames, period)
        assert f"c.htk has {words}, and" in refusal("data")

    def test_what_holds_sequences(self):
        write_folder("a.htk")
        write("broken.PLP", "")
        write("table.csv", "a,b\n1,2\n3,4\n5,6\n")
        write("zeros.bin", bytes(120))
        write("longer.bin", htk_record(FRAMES) + b"\0")
        write("pictures/a.png", "")
        write_wav("pictures/a.wav", SOUND, 8000)
        for path in "data", "data/*", "absent/*.wav", "broken.PLP", "absent.wav":
            assert holds_sequences(Path(path))
        for path in "table.csv", "zeros.bin", "longer.bin", "pictures", "*.csv", "absent", "\0":
            assert not holds_sequences(Path(path)) and not holds_stacked_sequences(Path(path))
        assert "absent.wav: No such file" in refusal("absent.wav")
        assert "table.csv cannot be read as sequences" in refusal("table.csv")


class TestLabels:
    @pytest.fixture(autouse=True)
    def data(self, here):
        write_pfile("a.pfile", SENTENCES)
        write_folder(*(f"{name}.htk" for name in NAMES))

    def test_a_pfile(self):
        write_pfile("b.pfile", None, MARKS)
        assert labels_of("a.pfile", "b.pfile") == [each.tolist() for each in MARKS]
        assert source("a.pfile", "b.pfile").labelled == "frame"
        assert "b.pfile holds no features. If the two" in refusal("b.pfile", "a.pfile")
        assert "a.pfile holds no labels" in refusal("data", "a.pfile")

    def test_a_pfile_of_other_counts(self):
        write_pfile("b.pfile", None, MARKS[:2])
        assert "a.pfile has 3 sentences, and b.pfile has labels for 2" in refusal(
            "a.pfile", "b.pfile"
        )
        write_pfile("b.pfile", None, [MARKS[0], MARKS[2], MARKS[1]])
        message = "a.pfile, sentence 1 has 2 frames, and b.pfile, sentence 1 has 5 labels"
        assert refusal("a.pfile", "b.pfile") == message

    @pytest.mark.parametrize(
        ("name", "content", "expected"),
        [
            ("y.txt", "3\n1\n2\n", [3, 1, 2]),
            ("y.txt", "no\nyes\nno", ["no", "yes", "no"]),
            ("y.csv", "word\nno\nyes\nyes\n", ["no", "yes", "yes"]),
            ("y.csv", ",digit\n0,3\n1,1\n2,3\n", [3, 1, 3]),
            ("y.csv", "0,1\n1,0\n0,1\n", [1, 0, 1]),
            ("y.npy", np.array([[3], [1], [2]]), [3, 1, 2]),
            ("y.npy", np.array([0.5, 1, 2]), [0.5, 1, 2]),
            ("y.npy", np.array([b"no", b"yes", b"yes"]), ["no", "yes", "yes"]),
            ("y.npy", np.eye(3)[[2, 0, 1]], [2, 0, 1]),
        ],
    )
    def test_one_for_each_sequence(self, name, content, expected):
        labels = write(f"data/{name}", content)
        assert labels_of("a.pfile", labels) == labels_of("data", labels) == expected
        assert source("data", labels).labelled == "sequence"
        assert source("data", labels).remarks[0].startswith("gave the labels to the files in")

    def test_one_for_each_frame(self):
        marks = np.concatenate(MARKS)
        for labels in write("y.npy", marks), write("y.txt", "\n".join(map(str, marks))):
            assert labels_of("a.pfile", labels) == [each.tolist() for each in MARKS]
            assert source("a.pfile", labels).labelled == "frame"

    def test_a_row_for_each_sequence_of_a_stack(self):
        marks = np.arange(12).reshape(3, 4) % 5
        write("x.npy", STACK)
        np.savetxt("y.csv", marks, "%d", ",")
        for labels in write("y.npy", marks), write("z.npy", marks[..., None]), "y.csv":
            assert labels_of("x.npy", labels) == marks.tolist()
        message = "x.npy has 12 frames in 3 sequences, and y.npy has 9 labels"
        assert message in refusal("x.npy", write("y.npy", marks[:, 1:]))

    @pytest.mark.parametrize(
        ("name", "content", "words"),
        [
            (
                "y.txt",
                "1\n2\n1\n2\n",
                "a.pfile has 3 sequences with 11 frames, and y.txt has 4 labels",
            ),
            (
                "y.npy",
                np.arange(10),
                "a.pfile has 3 sequences with 11 frames, and y.npy has 10 labels",
            ),
            ("y.txt", "no\nyes\nyes\n", "'no' was taken for a header"),
            ("y.txt", "label\nno\nyes\n", "y.txt has 2 labels"),
            ("y.txt", "1\nNA\n2\n", "data row 2: the label is missing"),
            ("y.npy", np.array([1, 2, None]), "y.npy holds Python objects"),
            ("y.npy", STACK, "If the two files are swapped"),
            ("y.npy", npy_bytes(np.array([*"aba"]))[:-1] + b"\xff", "y.npy is damaged"),
            ("y.txt", "a.wav\nb.wav\nc.wav\n", "y.txt has the names of files, and no labels"),
            ("y.wav", "", "y.wav is not a file of labels"),
        ],
    )
    def test_lists_that_do_not_fit(self, name, content, words):
        assert words in refusal("a.pfile", write(name, content))

    @pytest.mark.parametrize(
        "content",
        [
            "file,label\nb_ann_10.htk,7\na_ann_1.htk,5\na_bob_2.htk,6\n",
            "7;b_ann_10\r\n5;a_ann_1\r\n6;a_bob_2\r\n",
            "other.wav,1\nb_ann_10.wav,7\na_ann_1.wav,5\na_bob_2.wav,6\n",
            "b_ann_10 7\na_ann_1 5\na_bob_2 6\n",
            ",path,y\n0,C:\\data\\b_ann_10.htk,7\n1,./data/a_ann_1,5\n2,data/a_bob_2,6\n3,other,\n",
            "id,y\nb_ann_10,7\ndata/a_ann_1,5\nelsewhere/a_ann_1,1\na_bob_2,6\n",
        ],
    )
    def test_rows_are_matched_by_name(self, content):
        assert labels_of("data", write("y.txt", content)) == [5, 6, 7]
        assert labels_of("data/a_bob_2.htk", "y.txt") == [6]

    def test_numbered_files(self):
        for name in "001", "002", "010":
            write_htk(f"numbered/{name}.htk", FRAMES)
        assert labels_of("numbered", write("y.csv", "id,y\n010,c\n001,a\n002,b\n")) == [*"abc"]

    def test_named_columns(self):
        rows = "".join(f"{name[2:5]},{name},{name[0]},30\n" for name in reversed(NAMES))
        write("y.csv", f"Speaker,file,word,age\n{rows}")
        sequences = read("data", "y.csv", target="word", group="speaker")
        assert [f"{each.labels}_{each.group}" for each in sequences] == [n[:5] for n in NAMES]
        assert [each.group for each in read("a.pfile", "y.csv", target="word", group="age")] == [
            "30"
        ] * 3
        assert "Name that of the labels with --target" in refusal("data", "y.csv")
        assert "Did you mean 'word'" in refusal("data", "y.csv", target="words")

    def test_columns_need_a_table(self):
        assert "Give one with --labels" in refusal("data", target="word")
        assert "y.npy is no such table" in refusal("data", write("y.npy", np.arange(3)), group="g")

    @pytest.mark.parametrize(
        ("rows", "words"),
        [
            ("a_ann_1,5\na_bob_2,6\n", "y.csv has no row for 1 of 3 files"),
            ("x.wav,5\ny.wav,6\nz.wav,7\n", "y.csv has no row for 3 of 3 files"),
            ("x,5\ny,6\nz,7\n", "y.csv has no column with the names of the files"),
            ("a_ann_1,5\na_bob_2,6\nb_ann_10,7\na_ann_1,8\n", "data rows 1 and 4 both fit"),
            ("b_ann_10,\na_ann_1,5\na_bob_2,6\n", "data row 1: the label is missing"),
        ],
    )
    def test_tables_that_do_not_fit(self, rows, words):
        assert words in refusal("data", write("y.csv", f"file,y\n{rows}"), target="y")

    def test_files_of_one_name_need_their_folders(self):
        write_folder("x/1.htk", "y/1.htk")
        assert labels_of("data/*/1.htk", write("y.csv", "y/1.htk,b\nx/1.htk,a\n")) == ["a", "b"]
        assert "fits both" in refusal("data/*/1.htk", write("y.csv", "file,y\n1.htk,a\n"))

    def test_a_dialect(self):
        write("y.csv", "Title\nword\né\nè\né\n".encode("cp1252"))
        dialect = Dialect(skip_rows=1, encoding="cp1252")
        assert labels_of("data", "y.csv", dialect=dialect) == ["é", "è", "é"]
