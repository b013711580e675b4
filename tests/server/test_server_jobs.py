"""Jobs on a real server, from the command line, from Python and over HTTP."""

import io
import json
import signal
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from PIL import Image
from serving import ENDLESS, PATIENCE, posix_only, running, serving, until

import brisknet

QUICK = {"target": "kind", "model": "mlp", "epochs": 30, "learning_rate": 0.02, "seed": 1}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server") / "store"
    with serving(folder, "--workers", 2, is_warm=True) as server:
        yield server
        assert "Traceback" not in server.log.read_text()


@pytest.fixture(scope="module")
def finished(server, flowers):
    return server.client.train(flowers, test=flowers, **QUICK).wait()


def without_timings(printed):
    return {
        key: each for key, each in json.loads(printed).items() if key not in ("seconds", "mcups")
    }


@pytest.mark.parametrize(
    "options",
    [
        "--target kind --epochs 5 --members 2 --drop size",
        "--target size --model mlp --hidden 8,4 --epochs 9 --validation 0.2 --test flowers.csv",
        "--target kind --model cascade --max-units 2 --siblings",
    ],
)
def test_a_run_on_the_server_is_a_local_run(cli, server, flowers, options):
    Path("flowers.csv").write_bytes(flowers.read_bytes())
    command = f"train flowers.csv {options} --seed 3 --threads 1 --json"
    here, model = cli(command), Path("flowers.model").read_bytes()
    Path("flowers.model").unlink()
    there = cli(f"{command} --server {server.link}")
    assert Path("flowers.model").read_bytes() == model
    assert without_timings(there.out) == without_timings(here.out)
    assert here.err.splitlines()[0] in there.err and "Traceback" not in there.err


def test_a_folder_of_pictures(cli, server, digits, monkeypatch):
    for number, (image, label) in enumerate(zip(digits[0][:60], digits[1][:60])):
        (folder := Path("pictures", f"class {label % 2}")).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(255 * image.reshape(8, 8))).save(folder / f"{number}.png")
    monkeypatch.setenv("BRISKNET_TOKEN", server.token)
    command = "train pictures --image-size 16 --epochs 2 --seed 0 --threads 1"
    cli(f"{command} -o here.model")
    assert "pictures: 60 images" in cli(f"{command} --server {server.url}").err
    assert Path("pictures.model").read_bytes() == Path("here.model").read_bytes()


@pytest.mark.parametrize("workers", [1, 2])
def test_a_sweep(cli, server, flowers, workers):
    command = f"sweep {flowers} --target kind --model mlp --vary hidden=2/9 --epochs 5 --seed 0"
    cli(f"{command} --threads 1 -o here.csv --best here.model --plot here.png")
    more = f"--server {server.link} --workers {workers}"
    run = cli(f"{command} --threads 1 -o there.csv --best there.model {more}")
    assert "Best on" in run.out and "../" not in run.out + run.err
    here, there = (
        pd.read_csv(f"{each}.csv").drop(columns=["seconds", "frontier"])
        for each in ("here", "there")
    )
    pd.testing.assert_frame_equal(here, there)
    assert Path("there.model").read_bytes() == Path("here.model").read_bytes()
    assert Path("flowers-sweep.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("plan", ["trials", "ensemble", "chips"])
def test_a_plan_takes_several_workers(server, flowers, plan):
    job = server.client.train(flowers, parallel=plan, **QUICK).wait()
    assert sorted(next(job.events())["workers"]) == ["local-1", "local-2"]
    assert job.result["training"]["accuracy"] > 0.7
    assert job.result.get("members") == (4 if plan == "ensemble" else None)


def test_jobs_without_a_seed_differ_though_they_are_forks_of_one_process(server, flowers):
    unseeded = {name: each for name, each in QUICK.items() if name != "seed"}
    jobs = [server.client.train(flowers, **unseeded).wait() for _ in range(3)]
    assert len({each.model().loss_curve_[0] for each in jobs}) == 3


def test_events_give_the_curves(finished):
    epochs = [each for each in finished.events() if each["kind"] == "epoch"]
    assert [each["loss"] for each in epochs] == finished.model().history_["loss"]
    assert [each["epoch"] for each in epochs] == list(range(1, 31))
    assert all(each["mcups"] > 0 for each in epochs)


def test_an_export_in_int8_is_the_commands_own(server, finished, flowers, tmp_path, cli):
    finished.download(tmp_path / "f.model")
    pd.read_csv(flowers).to_csv(rows := tmp_path / "rows.csv", sep="|", index=False)
    (tmp_path / "here").mkdir()
    printed = json.loads(cli("export f.model here/small.h --int8 rows.csv --sep | --json").out)
    assert finished.export(tmp_path / "small.h", int8=rows, sep="|") == printed
    assert printed["int8"]["accuracy"] > 0.9
    assert (tmp_path / "small.h").read_text() == (tmp_path / "here/small.h").read_text()
    assert (
        finished.export(tmp_path / "small.h", int8=server.client.upload(rows), sep="|") == printed
    )
    with pytest.raises(brisknet.BrisknetError, match="so it needs that"):
        finished.export(tmp_path / "other.h", labels=rows)
    assert not (tmp_path / "other.h").exists()


def test_downloads_and_predictions_agree(finished, flowers, tmp_path):
    table = pd.read_csv(flowers)
    expected = finished.model().predict(inputs := table.drop(columns="kind"))
    finished.predict(flowers, tmp_path / "predicted.csv", probabilities=True)
    predicted = pd.read_csv(tmp_path / "predicted.csv")
    assert predicted.shape[1] == 4 and list(predicted.iloc[:, 0]) == list(expected)
    finished.download(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    feed = {"X": inputs.to_numpy(float)}
    assert list(session.run(None, feed)[0].ravel()) == list(expected)
    finished.download(tmp_path / "plants.h")
    assert "plants_predict" in (tmp_path / "plants.h").read_text()
    with pytest.raises(brisknet.BrisknetError, match=r"has made no sweep\.csv"):
        finished.download(tmp_path / "table.csv")
    assert not (tmp_path / "table.csv").exists()
    with pytest.raises(brisknet.BrisknetError, match="writes predictions as CSV"):
        finished.predict(flowers, tmp_path / "predicted.parquet")


def test_a_sweep_in_which_all_diverge_prints_its_trials(cli, server, flowers):
    command = f"sweep {flowers} --target size --solver sgd --vary learning-rate=1e20/1e30"
    run = cli(f"{command} --seed 0 --server {server.link}", 2)
    assert "Trial 2 diverged" in run.out and "no trial finished" in run.err


def test_a_test_file_is_written_in_its_own_way(cli, flowers):
    table = pd.read_csv(flowers)
    table.to_csv("bars.csv", sep="|", index=False)
    Path("noted.csv").write_text("a,note,on,these,rows\n" + table[:20].to_csv(index=False))
    command = "train bars.csv --target kind --model mlp --epochs 1 --sep | --test noted.csv --json"
    assert "no column" in cli(command, 2).err
    assert "takes NAME=VALUE" in cli(f"{command} --test-format skip=1", 2).err
    run = cli(f"{command} --test-format skip-rows=1 --test-format sep=")
    assert json.loads(run.out)["test"]["rows"] == 20


def test_the_review_has_the_residuals_of_the_headline(server, flowers):
    job = server.client.train(flowers, **QUICK | {"target": "size", "test": flowers}).wait()
    table, review = pd.read_csv(flowers), server.ask("GET", f"/jobs/{job.id}/review").json()
    assert review["of"] == "test"
    np.testing.assert_allclose(review["actual"], table["size"], atol=1e-4)
    np.testing.assert_allclose(review["predicted"], job.model().predict(table), atol=1e-4)


def test_columns_as_understood(server):
    rows = (f"{n};{n % 7},5;{'abA'[n % 3]};2024-01-{1 + n % 28:02}" for n in range(40))
    text = "\n".join(["id;weight;sort;day", *rows])
    file = server.ask("POST", "/files", params={"name": "t.csv"}, data=text).json()
    contents = server.ask("POST", f"/files/{file['id']}/columns", json={"decimal": ","}).json()
    assert contents["rows"] == 40
    assert [each["distinct"] for each in contents["columns"]] == [40, 7, 3, 28]

    def preview(**options):
        job = {"data": file["id"], "options": {"decimal": ",", **options}}
        return server.ask("POST", "/jobs/preview", json=job).json()

    found = preview(target="weight")
    kinds = {each["name"]: each["holds"] for each in found["columns"]}
    assert kinds == {"id": "ignored", "sort": "categorical", "day": "date"}
    assert (found["task"], found["refusal"]) == ("regression", None)
    counts = {each["name"]: each["count"] for each in preview(target="sort")["classes"]}
    assert counts == {"a": 14, "b": 13, "A": 13}
    forecast = preview(target="weight", lags=3, drop="day,id")
    assert [each["name"] for each in forecast["columns"]] == ["weight"]
    assert "has no column 'height'" in preview(target="height")["refusal"]


def test_a_zipped_table_and_a_test_file_of_the_same_name(server, flowers, tmp_path):
    with zipfile.ZipFile(tmp_path / "packed.zip", "w") as archive:
        archive.write(flowers, "flowers.csv")
        archive.writestr("__MACOSX/._flowers.csv", "litter")
    pd.read_csv(flowers)[:20].to_csv(few := tmp_path / "flowers.csv", index=False)
    for data in flowers, tmp_path / "packed.zip":
        result = server.client.train(data, test=few, **QUICK).wait().result
        assert (result["training"]["rows"], result["test"]["rows"]) == (150, 20)


def test_the_queue_goes_in_order_and_cancelling_makes_room(server, flowers):
    client, data = server.client, server.client.upload(flowers)
    first, second, third = (client.train(data, **ENDLESS) for _ in range(3))
    last = client.train(data, **QUICK)
    until(lambda: first.status()["progress"] and second.status()["progress"])
    assert (third.state, last.state) == ("queued", "queued")
    assert {each["job"] for each in client.status()["workers"]} == {first.id, second.id}
    assert server.ask("DELETE", f"/files/{data['id']}").status_code == 409
    with pytest.raises(TimeoutError):
        last.wait(0.1)
    third.cancel()
    first.cancel()
    last.wait().cancel()
    second.delete()
    assert [each.state for each in client.jobs()[:3]] == ["finished", "cancelled", "cancelled"]
    with pytest.raises(brisknet.BrisknetError, match="was cancelled"):
        first.wait()
    until(lambda: not server.job_processes())
    until(lambda: not (server.folder / "jobs" / str(second.id)).exists())


def test_a_refused_range_of_an_export_leaves_nothing_behind(server, finished):
    assert "../" not in finished.status()["output"]
    beyond = {"params": {"format": "h"}, "headers": {"Range": "bytes=99999999-"}}
    assert server.ask("GET", f"/jobs/{finished.id}/model", **beyond).status_code == 416
    until(lambda: not list((server.folder / "scratch").glob("job-*")), 20)


@posix_only
def test_ctrl_c_cancels(server, flowers, tmp_path):
    options = [f"--{name.replace('_', '-')}={each}" for name, each in ENDLESS.items()]
    command = "train", flowers, *options, "--server", server.link
    with running(*command, cwd=tmp_path, stderr=subprocess.PIPE) as process:
        next(line for line in process.stderr if "loss" in line)
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 130
    assert server.client.jobs()[0].state == "cancelled"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--target kindd", "flowers.csv has no column 'kindd'"),
        ("--target kind --hidden wide", "--hidden takes whole numbers"),
        ("--target kind --parallel ring", "needs MPI's ranks"),
        ("--target kind --workers 2", "several workers need a parallel plan"),
        ("--target kind --cluster local:2", "the server has its own"),
        ("--target kind --hidden 20000,20000", "the limit here is 100,000,000"),
        ("--target kind --model mlp --hidden 20000000", "the limit here is 100,000,000"),
        ("--target kind --test absent.csv", "brisknet: absent.csv: "),
        ("--target kind -o absent/m.model", "there is no folder absent"),
    ],
)
def test_mistakes(cli, server, flowers, options, message):
    assert message in cli(f"train {flowers} {options} --server {server.link}", 2).err


def test_a_wrong_token_or_address(cli, server, flowers):
    assert "needs the server's token" in cli(f"train {flowers} --server {server.url}", 2).err
    assert "the link that it prints" in cli(f"train {flowers} --server file:///etc", 2).err
    assert "--workers belongs with --server" in cli(f"train {flowers} --workers 2", 2).err


def test_names_stay_text(server, flowers):
    name = '../--x="<b>é\r\nSet-Cookie: a*.csv'
    text = flowers.read_text().replace("kind", "--json")
    file = server.ask(
        "POST", "/files", params={"name": name}, data=io.BytesIO(text.encode())
    ).json()
    job = server.client.train(file, **QUICK | {"target": "--json"}).wait()
    assert job.status()["name"] == name
    headers = server.ask("GET", f"/jobs/{job.id}/model").headers
    assert "set-cookie" not in headers and not set('"/<') & set(headers["content-disposition"])
