"""The .ts files of the UEA and UCR archives."""

import json
from pathlib import Path

import numpy as np
import pytest

from brisknet.data.contents import contents_of
from brisknet.data.sequences.reading import open_sequences
from brisknet.errors import BrisknetError

CLASSES = "@classLabel true a B"
TIMED = f"@timeStamps True\n{CLASSES}"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(tags, lines, name="a.ts"):
    (path := Path(name)).parent.mkdir(exist_ok=True)
    path.write_text(f"#A comment\n\n@problemName Some\n{tags}\n@DATA\n{lines}\n", "utf-8-sig")
    return path


@pytest.mark.parametrize(
    ("tags", "lines", "dimensions", "labels"),
    [
        (CLASSES, "1,2,3:a\n\n4, 5e0 : b", [[[1, 2, 3]], [[4, 5]]], ["a", "B"]),
        ("@classlabel true 1 -1", "1,2:3,4:-1", [[[1, 2], [3, 4]]], [-1]),
        ("@classLabel true 01 1.0", "1:01\n2:1.0", [[[1]], [[2]]], ["01", "1.0"]),
        ("@targetLabel true", "1,2:3\n4:0.5", [[[1, 2]], [[4]]], [3.0, 0.5]),
        ("@classLabel false", "1,2:3,4", [[[1, 2], [3, 4]]], [None]),
        (CLASSES, "?,1,?,NaN,4,NaN,NaN:a", [[[1, 1, 2, 3, 4]]], ["a"]),
        (CLASSES, "1,2:5:a\n3:?:a", [[[1, 2], [5, 5]], [[3], [5]]], ["a", "a"]),
        (TIMED, "(1,4),(0,2),(3,8):(0,1),(3,1):a", [[[2, 4, 6, 8], [1, 1, 1, 1]]], ["a"]),
        (TIMED, "(2024-01-01 09:00:00,1),(2024-01-01 09:10:00,2):B", [[[1, 2]]], ["B"]),
    ],
)
def test_forms_of_series(tags, lines, dimensions, labels):
    series = list(open_sequences(write(tags, lines)).read())
    assert [each.frames.T.tolist() for each in series] == dimensions
    assert [repr(each.labels) for each in series] == list(map(repr, labels))


@pytest.mark.parametrize(
    ("tags", "lines", "words"),
    [
        (CLASSES, "1,2:a\n1,2", "line 7: the series has no label"),
        (CLASSES, "1,2:c", "line 6: the label 'c' is not among"),
        (CLASSES, "1,x:a", "line 6: could not convert string to float: 'x'"),
        (CLASSES, "1,1e99:a", "infinite"),
        (CLASSES, "1:a\n1:2:a", "has 2 dimensions, and the first has 1"),
        (CLASSES, "?,?:a", "no values"),
        (CLASSES, "", "no series"),
        ("@targetLabel true", "1,2:?", "target is missing"),
        (TIMED, "1,2:a", "every value is a pair"),
        (TIMED, "(0,1),(1,1),(2,1),(1e9,1):a", "too uneven"),
        ("export const a = 1;", "", "line 4: a .ts file of time series has only"),
    ],
)
def test_damage_is_named(tags, lines, words):
    with pytest.raises(BrisknetError, match=f"^a.ts.*{words}"):
        open_sequences(write(tags, lines))


def test_an_archives_folder_trains_without_options(cli):
    """Only the place of the bump tells the class, which short windows could not see."""
    random, steps = np.random.default_rng(0), np.arange(40)
    for part, count in ("TRAIN", 16), ("TEST", 10):
        bumps = [np.exp(-((steps - 10 - 20 * (at % 2)) ** 2) / 4) for at in range(count)]
        noisy = (bumps + random.normal(0, 0.1, (count, 40))).round(3)
        lines = [f"{','.join(map(str, each))}:{'aB'[at % 2]}" for at, each in enumerate(noisy)]
        write(CLASSES, "\n".join(lines), f"Bumps/Bumps_{part}.ts")
    assert contents_of(Path("Bumps")).test.classes == {"a": 5, "B": 5}
    test = json.loads(cli("train Bumps --seed 0 --threads 1 --json").out)["test"]
    assert (test["rows"], test["accuracy"]) == (10, 1)
    assert json.loads(cli("evaluate Bumps.model Bumps/Bumps_TEST.ts --json").out) == test
    rows = cli("predict Bumps.model Bumps/Bumps_TEST.ts").out.split()[1:]
    assert rows == [f"{'aB'[at % 2]},{at}" for at in range(10)]
