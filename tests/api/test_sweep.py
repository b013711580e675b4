import csv
import io
import json
import shlex
import signal
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import python_command, run_python

import brisknet
from brisknet.api.inputs.sources import DataFile
from brisknet.api.sweeps import record
from brisknet.api.sweeps import trials as trial
from brisknet.api.sweeps.record import Standings, TrialOutcome
from brisknet.api.sweeps.space import Choices, RealRange, Space, WholeRange
from brisknet.experiments import figures
from brisknet.training import checkpoint, driver, families
from brisknet.training.checkpoint import Snapshot

RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(RANDOM.normal(size=(300, 3)), columns=list("abc"))
TABLE["kind"] = np.where(TABLE["a"] * TABLE["b"] > 0.2, "up", "down")
TABLE["level"] = (100 * TABLE["a"] + 50 * TABLE["c"]).round()
TABLE["site"] = np.arange(300) // 10
DATA = "data.csv --target kind --drop level --threads 1"
SWEEP = f"sweep {DATA} --model mlp --epochs 6 --batch-size 16"
GRID = f"{SWEEP} --vary hidden=2/16,16 --vary learning-rate=0.0001/0.03"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, request):
    """Drawing takes longer than these sweeps do, so only the tests of it have Matplotlib."""
    TABLE.to_csv(tmp_path / "data.csv", index=False)
    TABLE[:80].assign(c=0.5).to_csv(tmp_path / "test.csv", index=False)
    if "draws" not in request.node.name:
        monkeypatch.setattr(figures, "find_spec", lambda name: None)


@pytest.fixture
def sweep(cli):
    return lambda command: json.loads(cli(f"{command} --json").out)


@pytest.fixture
def jobs(monkeypatch):
    """Those of the trials, without the rehearsals."""
    seen, train = [], families.train

    def spy(settings, job, observer, notes):
        if notes is not checkpoint.NO_CHECKPOINT:
            seen.append(job)
        return train(settings, job, observer, notes)

    monkeypatch.setattr(families, "train", spy)
    return seen


def column(result, name):
    return [each[name] for each in result["trials"]]


def test_a_grid_as_json_csv_and_model(cli, sweep):
    result = sweep(f"{GRID} --seed 0 --test test.csv -o out.csv --best best.model")
    assert column(result, "options") == [
        {"hidden": hidden, "learning-rate": rate}
        for hidden in ("2", "16,16")
        for rate in (0.0001, 0.03)
    ]
    accuracies = column(result, "accuracy")
    assert (result["measure"], result["rows"], result["best"]) == ("log_loss", 80, 4)
    assert accuracies[3] > 0.9 > max(accuracies[:3])
    rows = list(csv.DictReader(io.StringIO(Path("out.csv").read_text())))
    assert [(each["hidden"], float(each["accuracy"]), each["best"]) for each in rows[2:]] == [
        ("16,16", accuracies[2], "False"),
        ("16,16", accuracies[3], "True"),
    ]
    assert json.loads(cli("evaluate best.model test.csv --json").out)["accuracy"] == accuracies[3]
    assert len(list(Path().iterdir())) == 4


@pytest.mark.parametrize(
    "options",
    [
        "--vary hidden=4/8,8 --solver sgd --epochs 3",
        "--vary members=1/2 --epochs 2 --missing none",
        "--vary siblings --max-units 3 --pool-size 2",
    ],
)
def test_the_command_that_is_given_trains_the_best_model_again(cli, sweep, options):
    result = sweep(f"sweep {DATA} {options} --test test.csv --best best.model")
    cli(" ".join(shlex.split(result["command"])[1:]))
    assert Path("data.model").read_bytes() == Path("best.model").read_bytes()


def test_it_prints_a_table_and_draws_a_plot(cli):
    lines = cli(f"{GRID} --seed 0 --plot out.svg").out.splitlines()
    assert lines[0].split() == [
        "trial",
        "hidden",
        "learning-rate",
        "log",
        "loss",
        "accuracy",
        "seconds",
        "note",
    ]
    assert lines[4].split()[:3] + lines[4].split()[-1:] == ["4", "16,16", "0.03", "best"]
    assert lines[-2].startswith("Best on 60 rows held out: trial 4, log_loss ")
    assert lines[-3].startswith("Baseline (majority): log_loss 0.6")
    assert lines[-1].endswith("--hidden 16,16 --learning-rate 0.03")
    picture = Path("out.svg").read_text()
    assert "training time (seconds)" in picture
    assert lines[4].split()[3] in picture


def test_it_draws_one_trial_of_a_quantity_unasked(sweep):
    result = sweep("sweep data.csv --target level --solver lbfgs --vary hidden=4 --seed 0")
    assert result["measure"] == "rmse"
    assert 0.1 < result["trials"][0]["rmse"] < 10
    assert Path("data-sweep.png").read_bytes().startswith(b"\x89PNG")


def test_models_take_only_their_own_options_and_share_a_stratified_hold_out(
    sweep, jobs, monkeypatch
):
    reads, read = [], DataFile.read
    monkeypatch.setattr(DataFile, "read", lambda *given: reads.append(1) or read(*given))
    varied = "--vary model=tabular,mlp,cascade --vary hidden=4/default"
    result = sweep(f"sweep {DATA} {varied} --epochs 2 --members 1 --max-units 1")
    assert column(result, "options")[2:] == [
        {"model": "mlp", "hidden": "4"},
        {"model": "mlp", "hidden": None},
        {"model": "cascade"},
    ]
    assert (len(reads), len(jobs), result["rows"]) == (3, 5, 60)
    assert len({job.data.targets.tobytes() for job in jobs}) == 1
    assert len(jobs[0].data.features) == 240
    assert jobs[0].data.targets.sum() == pytest.approx(0.8 * (TABLE["kind"] == "up").sum(), abs=1)


def test_groups_are_held_out_whole(sweep, jobs):
    assert sweep(f"{SWEEP} --vary hidden=2 --group site --hold-out 0.3")["rows"] == 90
    assert np.unique(jobs[0].data.groups, return_counts=True)[1].tolist() == [10] * 21


def test_held_out_targets_do_not_choose_the_inputs(sweep):
    """Of 4,000 columns of noise, the 500 that seem to tell most would tell of these rows too."""
    random = np.random.default_rng(0)
    rows = (np.sort(random.choice(4000, 150, replace=False)) + 1 for _ in range(300))
    lines = (f"{at % 2} {' '.join(f'{each}:1' for each in row)}\n" for at, row in enumerate(rows))
    Path("noise.libsvm").write_text("".join(lines))
    result = sweep("sweep noise.libsvm --vary max-units=0 --hold-out 0.5 --seed 0")
    assert result["trials"][0]["accuracy"] < 0.62


def test_a_trial_that_fails_is_a_row(cli, sweep):
    varied = "--vary solver=sgd/rprop --vary dropout=0,0.1 --vary hidden=4/99999,99999"
    result = sweep(f"{SWEEP} {varied}")
    finished = [each["trial"] for each in result["trials"] if each["status"] == "finished"]
    assert finished == [1, 3, 5]
    assert "connections" in result["trials"][1]["reason"]
    assert "dropout" in result["trials"][6]["reason"]
    result = sweep(f"{SWEEP} --vary learning-rate=1e30/0.01")
    assert (column(result, "status"), result["best"]) == (["diverged", "finished"], 2)
    ended = cli(f"{SWEEP} --vary learning-rate=1e30", status=2)
    assert "diverged" in ended.out
    assert "no trial finished" in ended.err


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("learning_rate=0.001,0.01", [0.001, 0.01]),
        ("--learning-rate=1e-3/0.001/0.01", [0.001, 0.01]),
        ("schedule=constant,cosine", ["constant", "cosine"]),
        ("seed=3..5", [3, 4, 5]),
        ("hidden=2..3", ["2", "3"]),
    ],
)
def test_spellings(sweep, text, values):
    points = column(sweep(f"{SWEEP} --vary {text}"), "options")
    assert [each.popitem()[1] for each in points] == values


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "--vary learning-rate=0.001/0.01"),
        ("--vary hidden=64,128", "write hidden=64/128"),
        ("--vary hiden=1/2", "Did you mean hidden="),
        ("--vary learning_rate_init=1/2", "Did you mean learning-rate="),
        ("--vary target=a/b", "not an option of a model"),
        ("--vary dropout", "a value is missing"),
        ("--vary hidden=4/x", "hidden=x: --hidden takes whole numbers"),
        ("--vary learning-rate=0.1/-1", "--learning-rate must be a number above 0"),
        ("--vary solver=adam/newton", "not 'newton'"),
        ("--vary restart-after=0/1", "at least 1, not 0"),
        ("--vary hidden=1/2 --dropout 2", "brisknet: --dropout must be"),
        ("--vary pool-size=1/2", "--pool-size is for --model cascade, not mlp"),
        ("--vary epochs=1/2", "leave out --epochs"),
        ("--vary seed=1 --vary seed=2", "varied twice"),
        ("--vary alpha=0..1", "Add --random"),
        ("--vary alpha=1..0 --random 3", "from a lower number"),
        ("--vary alpha=0..1/2 --random 3", "two numbers"),
        ("--vary seed=0.5..2", "whole numbers"),
        ("--vary solver=adam..sgd", "only numbers"),
        ("--vary dropout=0..2 --random 3", "below 1, not 2.0"),
        ("--vary seed=0..999999999 --vary hidden=1/2", "2,000,000,000 combinations"),
        ("--vary seed=1/2 --random 1001", "up to 1,000"),
        ("--vary seed=1/2 --hold-out 1", "and below 1"),
        ("--vary seed=1/2 --hold-out 0.001", "raise --hold-out"),
        ("--vary seed=1/2 --hold-out 0.1 --test test.csv", "leave out --hold-out"),
        ("--vary seed=1/2 --test test.csv -o test.csv", "is an input"),
        ("--vary seed=1/2 -o same --best same", "two results"),
        ("--vary seed=1/2 --best no/folder", "there is no folder"),
        ("--vary seed=1/2 --plot out.png", "needs an extra"),
    ],
)
def test_mistakes_are_found_before_training(cli, jobs, options, message):
    ended = cli(f"{SWEEP} {options}", status=2)
    assert message in ended.err.splitlines()[-1]
    assert (ended.out, jobs, len(list(Path().iterdir()))) == ("", [], 2)


def test_random_draws_are_seeded_distinct_and_scaled():
    axes = {"rate": RealRange(1e-4, 1), "share": RealRange(0, 0.5), "units": WholeRange(1, 1000)}
    points = list(Space(axes).sample(1000, seed=1))
    assert points == list(Space(axes).sample(1000, 1)) != list(Space(axes).sample(1000, 2))
    drawn = pd.DataFrame(points).drop_duplicates()
    assert (len(drawn), drawn["units"].dtype.kind) == (1000, "i")
    assert drawn.median().tolist() == pytest.approx([0.01, 0.25, 32], rel=0.35)
    small = Space({"switch": Choices([False, True]), "units": WholeRange(1, 3)})
    assert len({tuple(each.values()) for each in small.sample(5, 0)}) == 5
    assert list(small.sample(50, 0)) == list(small.grid())


def test_best_and_frontier():
    results = [(0.7, 1), (0.9, 5), (0.8, 6), (0.9, 4), (0.7, 2), (0.8, 3)]
    outcomes = [
        TrialOutcome("diverged", ""),
        *(TrialOutcome("finished", "", *each) for each in results),
    ]
    assert [each.number for each in Standings("accuracy", outcomes).frontier()] == [5, 7, 2]
    assert [each.number for each in Standings("rmse", outcomes).frontier()] == [2]


def test_no_kernel_is_compiled_on_the_clock(tmp_path):
    command = f"sweep {DATA} --epochs 3 --max-units 4 --members 2"
    command += " --vary model=mlp/tabular/cascade --vary activation=tanh/relu -o out.csv"
    script = f"""
        import contextlib, io, os, sys
        from brisknet.cli.app import main
        from brisknet.experiments import figures
        from brisknet.api.sweeps.record import TimedCheckpoint
        from brisknet.api.sweeps import trials as trial
        from brisknet.kernels import compiler

        load, train, loads, timed = compiler.Kernel, trial._train, [], []

        def counting(*given):
            before, result = len(loads), train(*given)
            if isinstance(given[-1], TimedCheckpoint):
                timed.append(len(loads) - before)
            return result

        compiler.Kernel = lambda *given: loads.append(1) or load(*given)
        trial._train, figures.find_spec = counting, lambda name: None
        sys.argv[1:] = {command.split()!r}
        os.chdir({str(tmp_path)!r})
        with contextlib.suppress(SystemExit), contextlib.redirect_stdout(io.StringIO()):
            main()
        print(bool(loads), timed)
    """
    assert run_python(script) == "True [0, 0, 0, 0, 0]"


@pytest.fixture
def interrupt(cli, monkeypatch):
    """Runs a sweep that gets Ctrl-C after so many of its trials' epochs, saving after each."""
    goes_on = driver.Driver.goes_on
    monkeypatch.setattr(trial.Trial, "_rehearse", lambda self: None)

    def run(command, epochs):
        left = iter(range(epochs, -1, -1))

        def impatient(self, loss):
            if not next(left):
                raise KeyboardInterrupt
            return goes_on(self, loss)

        with monkeypatch.context() as patch:
            patch.setattr(checkpoint, "_LEAST_SECONDS_APART", 0)
            patch.setattr(checkpoint, "_TRAINING_PER_SAVING", 0)
            patch.setattr(record, "_WORTH_SAVING", 0)
            patch.setattr(driver.Driver, "goes_on", impatient)
            assert "--resume" in cli(command, status=130).err

    return run


@pytest.mark.parametrize("epochs", [0, 6, 15, 23])
def test_a_sweep_without_a_seed_resumes_at_the_very_epoch(sweep, interrupt, monkeypatch, epochs):
    command = f"{SWEEP} --vary hidden=4..64 --vary learning-rate=0.001..0.1 --random 4"
    interrupt(command, epochs)
    ran, goes_on = [], driver.Driver.goes_on
    monkeypatch.setattr(driver.Driver, "goes_on", lambda *given: ran.append(1) or goes_on(*given))
    resumed = sweep(f"{command} --resume --best best.model")
    assert len(ran) == 24 - epochs
    whole = sweep(f"{command} --seed {resumed['seed']}")
    for name in ("options", "accuracy"):
        assert column(resumed, name) == column(whole, name)
    assert {each.name for each in Path().iterdir()} == {"data.csv", "test.csv", "best.model"}


def test_a_trials_clock_goes_on_from_its_own_checkpoint_only(tmp_path):
    notes = {"clock": Snapshot({"trial": "a 1", "seconds": 500}, {}), "epoch": Snapshot(7, {})}
    own, other = (record.TimedCheckpoint(tmp_path / "file", dict(notes)) for _ in range(2))
    own.start("a 1")
    other.start("a 2")
    assert own.seconds() >= 500 > other.seconds()
    assert (own.recall("epoch").facts, other.recall("epoch")) == (7, None)


def test_a_kill_while_saving_loses_one_trial(cli, sweep, jobs):
    command = f"{SWEEP} --vary learning-rate=0.03/0.0001/0.0002/0.0003 --seed 0 -o out.csv"
    script = f"""
        import itertools, os, pathlib, signal, sys
        from brisknet.cli.app import main

        replace, count = pathlib.Path.replace, itertools.count()

        def replace_or_die(draft, path):
            if pathlib.Path(path).name == "out.csv.checkpoint" and next(count) == 3:
                os.kill(os.getpid(), signal.SIGKILL)
            return replace(draft, path)

        pathlib.Path.replace, sys.argv[1:] = replace_or_die, {command.split()!r}
        main()
    """
    ended = subprocess.run(python_command(script), capture_output=True, text=True, timeout=120)
    assert ended.returncode == -signal.SIGKILL, ended.stderr
    assert (sweep(f"{command} --resume --best best.model")["best"], len(jobs)) == (1, 2)
    cli(f"{command} --best whole.model")
    assert Path("best.model").read_bytes() == Path("whole.model").read_bytes()
    assert not [*Path().glob(".*"), *Path().glob("*checkpoint*")]


def test_a_record_of_another_sweep_or_a_damaged_one_is_refused(cli, interrupt):
    command, path = f"{GRID} --seed 1 --test test.csv", Path("data-sweep.checkpoint")
    interrupt(command, 8)
    saved = path.read_bytes()
    for change, message in {
        "--alpha 1": "--alpha left out, not 1.0",
        "--seed 2": "--seed 1, not 2",
        "--threads 2": "--threads 1, not 2",
        "--vary dropout=0/0.1": "--vary hidden=2/16,16 learning-rate=0.0001/0.03, not",
        "--drop c": "other data",
        "--test data.csv": "other data",
    }.items():
        assert message in cli(f"{command} {change} --resume", status=2).err
    assert path.read_bytes() == saved
    path.write_bytes(saved[:-4])
    assert "without --resume" in cli(f"{command} --resume", status=2).err
    assert "It is kept" in cli(command).err
    path.unlink()
    assert "starts afresh" in cli(f"{command} --resume").err


def test_a_record_outlasts_another_sweep_and_a_forgotten_flag(cli, interrupt):
    interrupt(GRID, 8)
    saved = (path := Path("data-sweep.checkpoint")).read_bytes()
    assert "It is kept" in cli(f"{GRID} --alpha 1").err
    assert path.read_bytes() == saved
    assert "Trial 1/" not in cli(GRID).err
    assert not list(Path().glob("*.checkpoint*"))


class TestRanking:
    """With 2% positives, every trial has the majority's accuracy."""

    X = np.random.default_rng(0).normal(size=(3000, 3))
    RARE = (
        pd.DataFrame(X)
        .add_prefix("x")
        .assign(y=np.random.default_rng(1).logistic(X[:, 0] - 4.4) > 0)
    )

    def swept(self, **options):
        vary = {"learning_rate": [0.01, 0.0001]}
        return brisknet.sweep(self.RARE, "y", model="mlp", epochs=5, vary=vary, **options)

    @pytest.mark.parametrize("metric", [None, "auc", "average-precision"])
    def test_it_is_by_log_loss_or_the_metric_asked_for(self, metric):
        found = self.swept(seed=0, metric=metric)
        good, poor = found["trials"]
        assert (found["measure"], found["best"]) == ((metric or "log_loss").replace("-", "_"), 1)
        assert good["auc"] > 0.7 and good["log_loss"] < poor["log_loss"]
        assert good["accuracy"] == found["validation"]["baseline"]["accuracy"]

    def test_every_seed_holds_out_the_same_rows(self):
        assert self.swept(seed=1)["scored_on"] == self.swept(seed=2)["scored_on"]

    def test_a_metric_of_another_task_is_refused(self):
        with pytest.raises(brisknet.BrisknetError, match="average_precision for these targets"):
            self.swept(metric="rmse")
