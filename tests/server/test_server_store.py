"""What a server keeps is private, lasts, and is gone when it is deleted."""

import asyncio
import io
import os
import random
import shutil
import sqlite3
import stat
import sys
import tracemalloc
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

import brisknet
from brisknet.loaded.arrays import opened_archive
from brisknet.server import jobs
from brisknet.server.children import Child, ChildError, explain_death
from brisknet.server.limits import Limits
from brisknet.server.options import JobRequest
from brisknet.server.routes.services import InlineTasks
from brisknet.server.sandbox import CHECKPOINTS, JobSpec
from brisknet.server.store import opened_store

RELEASED = Path(__file__).parents[1] / "stored" / "1" / "server"
REQUEST = JobRequest(data="0" * 32)
RESUMING = JobRequest(data="0" * 32, options={"resume": True})


@pytest.fixture
def store(tmp_path):
    with opened_store(tmp_path, Limits()) as store:
        yield store


def upload(store, name, content):
    async def chunks():
        yield content

    return asyncio.run(store.uploads.add(name, len(content), chunks()))


def all_bytes(folder):
    files = (each for each in folder.rglob("*") if each.is_file() and each.stat().st_size)
    return b"".join(each.read_bytes() for each in files if each.suffix != ".lock")


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX's modes")
def test_an_open_folder_is_closed_but_for_the_users_own_files(tmp_path):
    folder = shutil.copytree(RELEASED, tmp_path / "server")
    (folder / "token").write_text("secret")
    (notes := folder / "notes.txt").write_text("mine")
    for each in folder, *folder.rglob("*"):
        each.chmod(0o777 if each.is_dir() else 0o644)
    with opened_store(folder, Limits()) as store:
        store.jobs.add(REQUEST, "t.csv")
        assert [each for each in folder.rglob("*") if mode_of(each) & 0o077] == [notes]
    assert (mode_of(folder), mode_of(notes)) == (0o755, 0o644)


def test_a_write_ahead_log_is_taken_in_whole_and_its_deleted_rows_go(tmp_path):
    """The folder is copied while it is open, as a killed server would leave it."""
    live = shutil.copytree(RELEASED, tmp_path / "live")
    with closing(sqlite3.connect(live / "brisknet.sqlite", isolation_level=None)) as old:
        old.executescript(
            """PRAGMA journal_mode = WAL; PRAGMA secure_delete = OFF;
            INSERT INTO files VALUES ('a', 'kept.csv', 1, 1e10), ('b', 'deleted.csv', 1, 1e10);
            DELETE FROM files WHERE id = 'b'"""
        )
        left = shutil.copytree(live, tmp_path / "left", ignore=shutil.ignore_patterns("*-shm"))
    assert b"kept.csv" in (left / "brisknet.sqlite-wal").read_bytes()
    with opened_store(left, Limits()) as store:
        assert store.uploads.all()[-1].name == "kept.csv"
        assert b"deleted.csv" not in all_bytes(left) and not list(left.glob("*-wal"))
        assert store.jobs._database.rows("PRAGMA synchronous")[0][0] >= 2


def test_nothing_is_left_of_what_is_deleted(store, tmp_path):
    """Rows of many lengths move between pages, and leave copies that `secure_delete` misses."""
    store.jobs._database.rows("PRAGMA synchronous = OFF")
    chance, kept = random.Random(0), []
    for number in range(1, 100):
        kept.append(store.jobs.add(REQUEST, f"<{number}>" * chance.randint(1, 30)).id)
        for job in chance.choices(kept[-4:], k=40):
            store.jobs.add_events(
                job, [{"kind": "remark", "text": f"<{job}>" * chance.randint(1, 30)}]
            )
        job = chance.choice(kept[-4:])
        store.jobs.finish(job, f"<{job}>" * chance.randint(1, 300), "")
        if len(kept) > 12:
            store.jobs.remove(job := kept.pop(chance.randrange(len(kept))))
            assert f"<{job}>".encode() not in all_bytes(tmp_path)
    store.uploads.remove(upload(store, "patients.csv", b"diagnosis"))
    assert b"patients" not in all_bytes(tmp_path) and b"diagnosis" not in all_bytes(tmp_path)


def test_a_number_is_never_used_again(tmp_path):
    with opened_store(tmp_path, Limits()) as store:
        store.jobs.remove(store.jobs.add(REQUEST, "t.csv").id)
    with opened_store(tmp_path, Limits()) as store:
        assert store.jobs.add(REQUEST, "t.csv").id == 2
    (tmp_path / "jobs" / "3").mkdir()  # of a job that an older backup of the database lacks
    with opened_store(tmp_path, Limits()) as store:
        assert store.jobs.add(REQUEST, "t.csv").id == 4


def test_the_events_of_many_jobs_share_a_transaction_and_precede_the_end(store, monkeypatch):
    monkeypatch.setattr(jobs, "_WAITING_PER_STORING", 1e12)  # as if the disk were very slow
    numbers, statements = [store.jobs.add(REQUEST, "t.csv").id for _ in range(4)], []
    store.jobs._database._connection.set_trace_callback(statements.append)
    for job in numbers * 50:
        store.jobs.add_events(job, [{"kind": "epoch"}])
    store.jobs.finish(numbers[0], None, "")
    assert [len(store.jobs.events(each, 0)) for each in numbers] == [50] * 4
    assert statements.count("COMMIT") <= 4


def test_no_hard_links_are_needed(store, monkeypatch):
    def refuse(*paths):
        raise PermissionError("as on exFAT")

    monkeypatch.setattr(os, "link", refuse)
    store.jobs.abandon(first := store.jobs.add(REQUEST, "t.csv").id, "cancelled")
    store.jobs.folder_of(first).mkdir()
    (store.jobs.folder_of(first) / CHECKPOINTS["train"]).write_text("weights")
    second = store.jobs.add(RESUMING, "t.csv").id
    assert (store.jobs.folder_of(second) / CHECKPOINTS["train"]).read_text() == "weights"
    paths, sources = store.inputs({"data": upload(store, "t.csv", b"a,b\n1,2\n3,4\n").id})
    with closing(
        asyncio.run((inline_tasks := InlineTasks(store)).run(JobSpec("columns", paths), sources))
    ) as done:
        assert done.result.report["rows"] == 2
    inline_tasks._warm.discard()


def zipped(names, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(content := io.BytesIO(), "w", compression) as archive:
        for name in names:
            archive.writestr(name, "1")
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zipped(map(str, range(101))), "the limit is 100 members"),
        (zipped(["n" * 13_000]), "an index of 12,800 bytes"),
        (zipped(["folder/" * 100 + "n"]), "101 files and folders"),
        (zipped(["n"], zipfile.ZIP_BZIP2), "not compressed by the usual deflate"),
    ],
    ids=["files", "names", "folders", "bzip2"],
)
def test_an_archive_that_might_expand_without_bound_is_refused(
    store, monkeypatch, content, message
):
    monkeypatch.setattr("brisknet.server.store.MOST_ARCHIVE_FILES", 100)
    with pytest.raises(brisknet.BrisknetError, match=message):
        upload(store, "a.zip", content)
    upload(store, "a.zip", zipped(map(str, range(99))))


def test_an_index_is_refused_before_it_is_built():
    content = io.BytesIO(zipped(map(str, range(5000))))
    tracemalloc.start()
    try:
        with pytest.raises(brisknet.BrisknetError, match="4,999 members"):
            opened_archive(content, 4999)
        assert tracemalloc.get_traced_memory()[1] < 5000 * 100
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("status", "log", "was_killed"),
    [
        (1, "", True),
        (15, "", True),
        (0xFFFFFFFF, "", True),
        (1, "Traceback (most recent call last):\nKeyError", False),
        (0xC0000005, "", False),
    ],
)
def test_a_kill_on_windows_is_told_from_a_crash(monkeypatch, status, log, was_killed):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        error = explain_death(status, log)
    assert (error.cause == "killed") == was_killed and ("crashed" in str(error)) != was_killed


CHILD = """
import sys, time

def serve(parent):
    requests = parent.listen()
    while True:
        request = requests.get()
        parent.begin()
        print("a library's chatter", flush=True)
        parent.tell("heard", request=request)
        held = b"1" * 100_000_000 if request == "grow" else {"echo": b"a\\nb", "wait": b""}[request]
        time.sleep(0 if request == "echo" else 1000)
        parent.reply(held)
"""


@pytest.mark.parametrize(
    ("last", "seconds", "cause", "message"),
    [
        ("grow", 300, "limit", "ran out of memory.* 80 MB"),
        ("wait", 0.2, "limit", "more than the limit of 0.2 seconds"),
        ("slip", 300, "crashed", "crashed with the status 1: KeyError: 'slip'"),
    ],
)
def test_a_child_answers_until_it_dies(tmp_path, monkeypatch, last, seconds, cause, message):
    (tmp_path / "child.py").write_text(CHILD)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    child, events = Child("child", within=tmp_path), []
    try:
        assert child.ask("echo", None, on_event=events.append)[1] == b"a\nb"
        assert events == [{"kind": "heard", "request": "echo"}]
        with pytest.raises(ChildError, match=message) as death:
            child.ask(last, 80_000_000, seconds)
        assert death.value.cause == cause and not child.is_alive
        assert death.value.log.count("chatter") == (cause == "crashed")
    finally:
        child.end()
