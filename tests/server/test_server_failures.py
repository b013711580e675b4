"""Whatever dies or fills up, no accepted job is lost and nothing is damaged."""

import ctypes
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import dask.config
import psutil
import pytest
from distributed import LocalCluster
from serving import (
    ENDLESS,
    PATIENCE,
    jobs_among,
    posix_only,
    running,
    serving,
    until,
    without_warming,
    worker_of,
)

import brisknet
from brisknet.parallel.on_dask.hosting import OWN_WORKERS
from brisknet.server import database

pytestmark = pytest.mark.slow

EPOCHS = 16_000 if sys.platform == "win32" else 4000
"""A job must outlast two fetches of its checkpoint, and under Wine they are far apart."""
LONG = ENDLESS | {"epochs": EPOCHS, "hidden": 300, "batch_size": 4, "seed": 2, "threads": 1}
LONG_OPTIONS = [f"--{name.replace('_', '-')}={each}" for name, each in LONG.items()]
QUICK = {"target": "kind", "model": "mlp", "epochs": 3}
SET_CHILD_SUBREAPER = 36
OTHER_DISK = "/dev/shm" if sys.platform == "linux" else None
HAS_SIGNALS = sys.platform != "win32"
"""Without them, a process can only be killed, which gives it no time to tidy up."""
ACCESS_VIOLATION = 0xC0000005


@pytest.fixture(scope="module")
def unbroken(flowers, tmp_path_factory):
    output = tmp_path_factory.mktemp("unbroken") / "m.model"
    with running("train", flowers, *LONG_OPTIONS, "-o", output) as process:
        assert process.wait() == 0
    return output.read_bytes()


@pytest.fixture(scope="module")
def lasting_server(tmp_path_factory):
    """Left to this setting, Dask would give up any worker that is down for a moment."""
    impatient = os.environ | {"DASK_DISTRIBUTED__DEPLOY__LOST_WORKER_TIMEOUT": "1ms"}
    folder = tmp_path_factory.mktemp("server") / "store"
    with serving(folder, "--workers", 1, env=impatient) as server:
        yield server


@pytest.fixture
def server(lasting_server):
    """For the tests that it survives. Each finds it without jobs."""
    yield lasting_server
    for job in lasting_server.client.jobs():
        job.delete()
    until(lambda: not lasting_server.job_processes())


def under_way(server, flowers, lender=None, tries=3):
    """A job whose checkpoint holds some training, and that will not end before it is struck.

    One slow save puts off the next by the clock, so the job is held back meanwhile. Without signals
    it cannot be, and is tried again if it is nearly over by then.
    """
    job = server.client.train(flowers, **LONG)
    checkpoint = server.folder / "jobs" / str(job.id) / "trained.model.checkpoint"

    def is_saved():
        with suppress(FileNotFoundError):
            return checkpoint.stat().st_size > 10_000

    def has_got_that_far():
        status = job.status()
        if is_saved() or status["state"] not in ("queued", "running"):
            return True
        family = psutil.Process(lender.pid).children(recursive=True) if lender else server.family()
        for process in jobs_among(family) if HAS_SIGNALS and status["progress"] else []:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
                time.sleep(0.4)
                process.resume()
        return False

    until(has_got_that_far)
    bar = (status := job.status())["progress"]
    is_late = status["state"] == "finished" or (bar and bar["completed"] > 0.7 * bar["total"])
    if is_late and tries > 1:
        job.delete()
        return under_way(server, flowers, lender, tries - 1)
    assert is_saved(), job.status()
    return job


def assert_resumed(job, unbroken, tmp_path):
    job.wait(PATIENCE).download(tmp_path / "m.model")
    assert (tmp_path / "m.model").read_bytes() == unbroken
    events = list(job.events())
    last_start = max(place for place, each in enumerate(events) if each["kind"] == "started")
    assert events[last_start]["resumed"]
    assert next(each["epoch"] for each in events[last_start:] if each["kind"] == "epoch") > 1


@pytest.mark.parametrize("blow", ["kill", pytest.param("terminate", marks=posix_only)])
def test_the_server_dies(flowers, unbroken, tmp_path, blow):
    with serving(tmp_path / "store", "--workers", 1, is_warm=True) as server:
        job, waiting = under_way(server, flowers), server.client.train(flowers, **QUICK)
        family = server.family()
        getattr(server.process, blow)()
        assert (server.process.wait(PATIENCE) == 0) == (blow == "terminate")
        until(lambda: all(map(has_ended, family)))
        assert "Traceback" not in server.log.read_text()
    with serving(tmp_path / "store", "--workers", 1, "--port", server.port):
        assert_resumed(job, unbroken, tmp_path)
        waiting.wait(PATIENCE)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("victim", ["worker", "job"])
def test_a_process_is_killed(server, flowers, unbroken, tmp_path, victim):
    job, (process,) = under_way(server, flowers), server.job_processes()
    (process if victim == "job" else worker_of(process)).kill()
    assert_resumed(job, unbroken, tmp_path)
    assert job.status()["setbacks"] == 1 and has_ended(process)


def test_a_cancelled_job_is_resumed_only_on_request(cli, server, flowers, unbroken, tmp_path):
    under_way(server, flowers).cancel()
    afresh = server.client.train(flowers, **LONG)
    assert not next(afresh.events())["resumed"]
    afresh.delete()
    resumed = cli(f"train {flowers} {' '.join(LONG_OPTIONS)} --resume --server {server.link}")
    assert "Resuming from checkpoint on the server." in resumed.err
    assert_resumed(server.client.jobs()[0], unbroken, tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="only there are jobs forked")
def test_a_cancelled_job_leaves_no_zombie(server, flowers):
    """Orphans come to this process, which like a container's first one does not wait for them."""
    job = server.client.train(flowers, **ENDLESS)
    until(lambda: job.status()["progress"])
    (process,) = server.job_processes()
    assert ctypes.CDLL(None).prctl(SET_CHILD_SUBREAPER, 1) == 0
    try:
        job.cancel()
        until(lambda: not process.is_running())
    finally:
        ctypes.CDLL(None).prctl(SET_CHILD_SUBREAPER, 0)


def test_lost_workers_do_not_count_as_kills(server, flowers):
    job = server.client.train(flowers, **ENDLESS)
    for setbacks in range(5):
        until(lambda n=setbacks: job.status()["setbacks"] == n and job.status()["progress"])
        (process,) = server.job_processes()
        (worker_of(process) if setbacks < 2 else process).kill()
    with pytest.raises(brisknet.BrisknetError, match="its process was killed"):
        job.wait(PATIENCE)
    assert (job.status()["setbacks"], job.status()["kills"]) == (4, 2)


def test_lent_machines_come_and_go_and_outlast_the_server(flowers, unbroken, tmp_path):
    """The lent workers cannot link to the server's files from another file system."""
    elsewhere = os.environ | {"DASK_TEMPORARY_DIRECTORY": OTHER_DISK or str(tmp_path)}
    with serving(tmp_path / "store", "--workers", 0) as server:
        command = "worker", server.invitation, "--workers", 1
        with running(*command, env=elsewhere) as lender:
            job = under_way(server, flowers, lender)
            (process,) = jobs_among(psutil.Process(lender.pid).children(recursive=True))
            inputs = Path(process.cwd())
            lender.terminate()
            lender.wait(PATIENCE)
            assert not (HAS_SIGNALS and inputs.exists())
        until(lambda: job.state == "queued")
        with running(*command, env=elsewhere) as lender:
            assert_resumed(job, unbroken, tmp_path)
            server.process.kill()
            server.process.wait()
            with serving(tmp_path / "store", "--workers", 1) as again:
                until(lambda: len(again.client.status()["workers"]) == 2)
                again.client.train(flowers, parallel="trials", **QUICK).wait(PATIENCE)
                lender.send_signal(signal.SIGINT if HAS_SIGNALS else signal.SIGTERM)
                assert lender.wait(PATIENCE) == (130 if HAS_SIGNALS else 1)
                until(lambda: len(again.client.status()["workers"]) == 1)


def test_a_worker_needs_the_key(cli, server):
    address = server.invitation.rpartition("/")[0]
    with running("worker", f"{address}/{server.token}", stderr=subprocess.PIPE) as process:
        assert "cannot join" in process.stderr.read() and process.wait() == 2
    assert "tls://HOST:PORT/KEY" in cli(f"worker {address}", 2).err


def test_an_existing_cluster_that_is_away_for_a_while(flowers, tmp_path):
    def cluster_at(port):
        quiet = {"dashboard_address": "127.0.0.1:0"}
        place = {"host": "127.0.0.1", "scheduler_port": port, "scheduler_kwargs": quiet}
        return LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None, **place)

    sooner = "from brisknet.parallel.on_dask import cluster; cluster._SECONDS_TO_CONNECT /= 2"
    impatient = without_warming(sooner)
    with dask.config.set(OWN_WORKERS), cluster_at(0) as first:
        address = first.scheduler_address
        with serving(tmp_path / "store", "--cluster", address, program=impatient) as server:
            first.close()
            until(lambda: not server.client.status()["workers"])
            job = server.client.train(flowers, parallel="ensemble", workers=2, **QUICK)
            time.sleep(7)  # Dask's client gives up after 5 seconds
            with cluster_at(int(address.rpartition(":")[2])):
                assert job.wait(PATIENCE).result["members"] == 4


def test_both_listeners_take_ipv6(tmp_path):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("needs IPv6")
    with serving(tmp_path / "store", "--host", "::1", "--workers", 1) as server:
        assert server.url.startswith("http://[::1]:") and "tls://[::1]:" in server.invitation
        assert len(server.client.status()["workers"]) == 1


def test_a_job_that_crashes_or_runs_out_of_memory_fails_alone(flowers, tmp_path):
    with serving(tmp_path / "store", "--workers", 2, "--max-memory", 400) as server:
        with pytest.raises(brisknet.BrisknetError, match="ran out of memory"):
            server.client.sweep(flowers, vary="hidden=4/7000,7000", workers=2, **ENDLESS).wait(
                PATIENCE
            )
        until(lambda: not server.job_processes())
        bystander = server.client.train(flowers, **ENDLESS)
        (innocent,) = until(server.job_processes)
        with pytest.raises(brisknet.BrisknetError, match=r"ran out of memory.*400 MB"):
            server.client.train(flowers, **ENDLESS | {"hidden": "7000,7000"}).wait(PATIENCE)
        crashing = server.client.train(flowers, **ENDLESS)
        until(lambda: crashing.status()["progress"])
        (process,) = set(server.job_processes()) - {innocent}
        os.kill(process.pid, signal.SIGSEGV if HAS_SIGNALS else ACCESS_VIOLATION - 2**32)
        with pytest.raises(brisknet.BrisknetError, match=r"crashed with (SIGSEGV|.* 0xc0000005)"):
            crashing.wait(PATIENCE)
        assert (bystander.state, bystander.status()["setbacks"]) == ("running", 0)


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", disk]
    if sys.platform != "linux" or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a file system")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def fill(disk):
    with (disk / "filler").open("ab", 0) as filler, suppress(OSError):
        while True:
            filler.write(bytes(1 << 20))
    return True


def has_given_up(job):
    status = job.status()
    return status["state"] == "failed" or status["progress"]["title"] == "waiting"


def test_a_full_disk_gives_errors_and_damages_nothing(flowers, small_disk, tmp_path):
    (tmp_path / "store").symlink_to(small_disk)
    with serving(tmp_path / "store", "--workers", 1) as server:
        data = server.client.upload(flowers)
        (earlier := server.client.train(data, **QUICK).wait()).download(tmp_path / "before.model")
        caught = under_way(server, flowers)
        until(lambda: fill(small_disk) and has_given_up(caught))
        assert server.ask("POST", "/files", params={"name": "t"}, data="1").status_code == 507
        with pytest.raises(brisknet.BrisknetError, match="disk is full"):
            server.client.train(data, **QUICK)
        earlier.download(tmp_path / "after.model")
        (small_disk / "filler").unlink()
        with pytest.raises(brisknet.BrisknetError, match="No space left"):
            caught.wait(PATIENCE)
        server.client.train(data, **QUICK).wait(PATIENCE)
        with closing(sqlite3.connect(small_disk / "brisknet.sqlite")) as stored:
            assert stored.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert (tmp_path / "after.model").read_bytes() == (tmp_path / "before.model").read_bytes()


def test_a_migration_happens_once_and_whole_or_not_at_all(tmp_path, monkeypatch):
    path, released = tmp_path / "d.sqlite", database.MIGRATIONS
    with closing(database.Database(path)) as first:
        first.change("INSERT INTO files VALUES ('id', 'name', 1, 2)")
    step = "ALTER TABLE files ADD owner TEXT DEFAULT 'all'"
    monkeypatch.setattr(database, "MIGRATIONS", (*released, f"{step}; SELECT nonsense"))
    with pytest.raises(brisknet.BrisknetError, match="cannot be opened"):
        database.Database(path)
    monkeypatch.setattr(database, "MIGRATIONS", (*released, step))
    for _ in range(2):
        with closing(database.Database(path)) as later:
            assert tuple(later.rows("SELECT name, owner FROM files")[0]) == ("name", "all")
    monkeypatch.undo()
    with pytest.raises(brisknet.BrisknetError, match="a newer brisknet"):
        database.Database(path)


def test_a_folder_or_port_that_is_taken(server, tmp_path):
    def complaint(*options):
        with running("serve", *options, stderr=subprocess.PIPE) as process:
            assert process.wait(PATIENCE) == 2
            return process.stderr.read()

    (tmp_path / "scratch").mkdir()
    assert "is not a server's" in complaint("--folder", tmp_path, "--port", 0)
    assert "another server is using" in complaint("--folder", server.folder, "--port", 0)
    assert "cannot listen" in complaint("--folder", tmp_path / "other", "--port", server.port)
