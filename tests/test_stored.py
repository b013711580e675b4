"""What a release stored opens, whole, in every later one. `stored/write.py` wrote these files.

If one of these fails, mend the code or give it a migration. The files must not change.
"""

import json
import shutil
import sys
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from serving import serving
from stored.common import behaviour, counting_work, examples

import brisknet
from brisknet.config.settings import MLPSettings
from brisknet.data.dataset import Dataset, are_alike, fingerprint_of
from brisknet.data.sequences.framing import LogMel
from brisknet.formats import model_file, stored_keys
from brisknet.model.model import History, TrainingState
from brisknet.training import checkpoint

STORED = Path(__file__).with_name("stored")
VERSIONS = sorted(STORED.glob("[0-9]*"))
NOT_TRAINED_ON = ("ensemble", "fann-clipped", "forecaster")
pytestmark = pytest.mark.usefixtures("cli", "no_plots")  # the first for its empty folder


def each_of(part):
    records = sorted(STORED.glob(f"[0-9]*/{part}/*.json"))
    names = [f"{each.parents[1].name}-{each.stem}" for each in records]
    return pytest.mark.parametrize("record", records, ids=names)


@pytest.fixture
def no_plots(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)


def copied(record):
    """Its version's files come to the current folder. Gives what it says."""
    for part in ("data", record.parent.name):
        shutil.copytree(record.parents[1] / part, part)
    return json.loads(record.read_text())


def assert_behaves(model, X, expected):
    """A later version may have more settings, and keep more history."""
    found = behaviour(model, X)
    assert found["estimator"] == expected["estimator"]
    for part in ("settings", "history"):
        assert {name: found[part][name] for name in expected[part]} == expected[part]
    if "predict_proba" in expected:
        assert found["predict"] == expected["predict"]
    numbers = "predict_proba" if "predict_proba" in expected else "predict"
    np.testing.assert_allclose(found[numbers], expected[numbers], rtol=1e-4, atol=1e-5)


@each_of("models")
def test_a_model_opens_and_trains_on(record):
    expected, path = copied(record), f"models/{record.stem}.model"
    model, (X, y) = brisknet.load(path), examples(Path("data", expected["data"]))
    assert_behaves(model, X, expected)
    model.save("again.model")
    np.testing.assert_equal(contents_of("again.model"), contents_of(path))
    assert bool(model_file.read(Path(path)).state.moments) == has_moments(path)
    if record.stem in NOT_TRAINED_ON:
        return
    if "max_units" in expected["settings"]:
        model.set_params(max_units=model.n_units_ + 1)
    losses, before = model.partial_fit(X, y).history_["loss"], expected["history"]["loss"]
    assert losses[: len(before)] == before
    assert len(losses) > len(before)


def contents_of(path):
    content = model_file.read(Path(path))
    return vars(content.state), [each.parameters for each in content.model.members]


def has_moments(path):
    with safe_open(path, "numpy") as file:
        return any(name.startswith("moments/") for name in file.keys())  # noqa: SIM118


def kinds_in(value):
    if isinstance(value, dict):
        return {value.get("kind"), *kinds_in(list(value.values()))}
    return set().union(*map(kinds_in, value)) if isinstance(value, list) else set()


def test_every_kind_and_estimator_is_in_some_file():
    descriptions = []
    for path in STORED.glob("[0-9]*/models/*.model"):
        with safe_open(path, "numpy") as file:
            descriptions.append(json.loads(file.metadata()["description"]))
    assert not {"array", "expression", *stored_keys.KINDS} - kinds_in(descriptions)
    text = json.dumps(descriptions)
    assert not [name for name in brisknet.layers.__all__ if f'"layer": "{name}"' not in text]
    estimators = {each for each in brisknet.__all__ if each.endswith(("Classifier", "Regressor"))}
    assert not {*estimators, "Forecaster"} - {each["estimator"] for each in descriptions}


def test_the_schema_has_every_field_of_every_stored_class():
    """A new field needs a key in the schema, and a default for the files that lack it."""
    for stored in [*stored_keys.KINDS.values(), *stored_keys.RECORDS.values()]:
        own = sorted(each.name for each in fields(stored.owner))
        assert sorted(stored.attributes.values()) == own, stored.owner
    assert set(stored_keys.RECORDS) == {TrainingState, History, *History.__subclasses__()}


@each_of("models")
def test_a_model_is_written_in_the_latest_version(record):
    """One of that version keeps its bytes, and an earlier one changes only once."""
    stored, again = record.with_suffix(".model"), Path("again.model")
    model_file.write(again, model_file.read(stored))
    written = again.read_bytes()
    assert (written == stored.read_bytes()) == (record.parents[1] == VERSIONS[-1])
    model_file.write(again, model_file.read(again))
    assert again.read_bytes() == written


def assert_resumes(cli, expected, options=""):
    with counting_work() as work:
        assert "Resuming from" in cli(f"{expected['command']} --resume {options}").err
    assert 0 < len(work) < expected["work"]
    if losses := expected["losses"]:
        found = brisknet.load(expected["output"]).history_["loss"]
        np.testing.assert_allclose(found[: len(losses)], losses, rtol=1e-3)


@each_of("checkpoints")
@pytest.mark.parametrize("threads", ["1", "2"])
def test_a_checkpoint_resumes(cli, record, threads, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    assert_resumes(cli, copied(record))


def test_it_resumes_where_the_data_rounds_otherwise(cli, monkeypatch):
    frames, expected = LogMel.frames, copied(STORED / "1/checkpoints/sound.json")
    monkeypatch.setattr(LogMel, "frames", lambda *given: frames(*given) * np.float32(1.0001))
    assert_resumes(cli, expected, "--threads 1")


def test_one_changed_value_among_a_million_is_other_data():
    X = np.random.default_rng(0).standard_normal((10_000, 100), np.float32)
    y = np.arange(len(X), dtype=np.int32) % 2
    changed, swapped = X.copy(), X[[2, 1, 0, *range(3, len(X))]]
    changed[-1, -1] += 0.1
    first, *others = (
        fingerprint_of([Dataset.whole(*each)])
        for each in ((X, y), (changed, y), (swapped, y), (2 * X, y), (X, 1 - y), (X[1:], y[1:]))
    )
    assert not any(are_alike(first, each) for each in others)


@pytest.mark.parametrize("name", ["adam", "sweep"])
def test_it_resumes_when_a_setting_has_been_added(cli, monkeypatch, name):
    def with_one_more(settings):
        return vars(settings) | {"novelty": 0}

    for module in ("api.checkpoints", "api.sweeps.record"):
        monkeypatch.setattr(f"brisknet.{module}.asdict", with_one_more)
    assert_resumes(cli, copied(STORED / f"1/checkpoints/{name}.json"))


def rewrite_checkpoint(path, change):
    file = checkpoint.CheckpointFile.open(Path(path))
    change((note := file.recall("run")).facts)
    file.keep("run", note)


def test_a_setting_that_a_checkpoint_lacks_had_its_default(cli):
    expected = copied(STORED / "1/checkpoints/adam.json")
    rewrite_checkpoint("checkpoints/adam.model.checkpoint", lambda run: run.pop("alpha"))
    assert "alpha 0.0001, not 1" in cli(f"{expected['command']} --resume --alpha 1", status=2).err
    assert_resumes(cli, expected)


def test_a_run_keeps_the_defaults_that_it_began_with(cli):
    """Version 1 gave a few windows as many epochs as many, whatever that count is now."""
    expected = copied(STORED / "1/checkpoints/sound.json")
    assert_resumes(cli, expected | {"command": expected["command"].replace(" --epochs 6", "")})


def test_a_newer_checkpoint_is_refused_and_kept(cli, monkeypatch):
    command = copied(STORED / "1/checkpoints/adam.json")["command"] + " --resume"
    path = Path("checkpoints/adam.model.checkpoint")
    rewrite_checkpoint(path, lambda run: run.update(novelty=1))
    assert "novelty, which needs a newer brisknet" in cli(command, status=2).err
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "_FORMAT", replace(checkpoint._FORMAT, version=99))
        rewrite_checkpoint(path, lambda run: None)
    assert "newer brisknet, in format 99" in cli(command, status=2).err
    assert path.exists()


def test_a_model_may_lack_a_setting_but_not_have_an_unknown_one():
    content, path = model_file.read(STORED / "1/models/quickprop.model"), Path("other.model")
    del content.settings["max_growth"]
    model_file.write(path, content)
    assert brisknet.load(path).max_growth == MLPSettings.max_growth
    model_file.write(path, replace(content, settings=content.settings | {"novelty": 1}))
    with pytest.raises(brisknet.ModelFileError, match="novelty, which needs a newer brisknet"):
        brisknet.load(path)


@pytest.mark.parametrize("version", VERSIONS, ids=lambda each: each.name)
def test_a_server_goes_on_from_its_folder(version, tmp_path):
    expected = json.loads((version / "server.json").read_text())
    X, _ = examples(table := version / "data/classes.csv")
    folder = shutil.copytree(version / "server", tmp_path / "server")
    with serving(folder, "--workers", 1) as server:
        finished, interrupted = map(server.client.job, (1, 2))
        assert finished.result == expected["result"]
        assert list(finished.events()) == expected["events"]
        assert_behaves(finished.model(), X, expected["model"])
        assert [each["bytes"] for each in server.ask("GET", "/files").json()] == [
            table.stat().st_size
        ]

        network = server.client.network("kept")
        assert network.test()["loss"] == pytest.approx(expected["network"]["before"], rel=1e-5)
        network.train(3)
        assert network.test()["loss"] == pytest.approx(expected["network"]["after"], rel=1e-5)

        losses = interrupted.wait(120).model().history_["loss"]
        np.testing.assert_allclose(losses, expected["losses"], rtol=1e-3)
        assert [each["epoch"] for each in interrupted.events() if "epoch" in each] == [5, 6]
