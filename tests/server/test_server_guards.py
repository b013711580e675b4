"""What a server refuses, and what it keeps to itself."""

import io
import pickle
import re
import socket
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import psutil
import pytest
import requests
from serving import ENDLESS, PATIENCE, SCHEMATHESIS, not_on_wine, serving, until

import brisknet
from brisknet.parallel.on_dask.hosting import security_from
from brisknet.server.endpoint import own_certificate
from brisknet.server.folder import Folder

LIMITS = "--max-upload", 1, "--max-queue", 3, "--max-weights", 10_000


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(
        tmp_path_factory.mktemp("server") / "store", "--workers", 1, *LIMITS, is_warm=True
    ) as server:
        yield server
        assert "Traceback" not in server.log.read_text()


def upload(server, name, content):
    return server.ask("POST", "/files", params={"name": name}, data=content)


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, each in members.items():
            archive.writestr(name, each)
    return content.getvalue()


@not_on_wine("it lists no sockets")
def test_every_port_is_on_loopback(server):
    processes = psutil.Process(server.process.pid), *server.family()
    sockets = [each for process in processes for each in process.net_connections()]
    assert len(sockets) > 4 and {each.laddr.ip for each in sockets} == {"127.0.0.1"}


def test_what_it_keeps_is_private_and_then_gone(server):
    text = "x,y\n" + "\n".join(f"{row},diagnosis {row % 2}" for row in range(40))
    file = upload(server, "patients.csv", text).json()
    job = server.client.train(file, target="y", model="mlp", hidden=2, epochs=1).wait(PATIENCE)
    server.client.network("patients", 1, 1).set_data([[1234.5]], [0])
    until(lambda: not list(server.folder.rglob("job-*")))
    if sys.platform != "win32":
        assert not [each for each in server.folder.rglob("*") if each.stat().st_mode & 0o077]
    job.delete()
    server.client.delete_network("patients")
    server.ask("DELETE", f"/files/{file['id']}")
    left = [each for each in server.folder.rglob("*") if each.is_file() and each.suffix != ".lock"]
    content = b"".join(each.read_bytes() for each in left if each.stat().st_size)
    for trace in b"diagnosis", b"patients", np.float32(1234.5).tobytes():
        assert trace not in content
    assert not list((server.folder / "networks").iterdir())


def test_every_route_needs_the_token(server):
    paths = requests.get(f"{server.url}/openapi.json").json()["paths"]
    for path, methods in paths.items():
        for method in methods:
            for headers in {}, {"Authorization": f"Bearer {server.token[:-1]}"}:
                url = server.url + re.sub(r"{\w+}", "1", path)
                assert requests.request(method, url, headers=headers).status_code == 401


@pytest.mark.parametrize(
    "options",
    [
        {"test": "/etc/passwd"},
        {"labels": "../token"},
        {"output": "elsewhere.model"},
        {"plot": "elsewhere.png"},
        {"cluster": "local:2"},
        {"server": "http://127.0.0.1"},
    ],
)
def test_no_option_takes_a_path_or_an_address(server, flowers, options):
    request = {"data": server.client.upload(flowers)["id"], "options": options}
    answer = server.ask("POST", "/jobs", json=request)
    assert answer.status_code == 422 and next(iter(options)) in answer.json()["detail"]


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_no_upload_is_run_or_leaves_its_folder(server, tmp_path):
    np.save(array := io.BytesIO(), np.array([Touches(mark := tmp_path / "mark")]))
    for name, content in {
        "rows.pkl": pickle.dumps(Touches(mark)),
        "rows.npy": array.getvalue(),
        "numpy.py": f"open({str(mark)!r}, 'w')",
        "rows.zip": zipped({f"{'../' * 20}{mark}": "a", str(mark): "b"}),
    }.items():
        with pytest.raises(brisknet.BrisknetError):
            server.client.train(upload(server, name, content).json()).wait(PATIENCE)
    assert not mark.exists()


def test_a_large_upload_is_refused_before_it_is_sent(server, tmp_path):
    with socket.create_connection(("127.0.0.1", int(server.port)), timeout=10) as connection:
        head = f"Host: x\r\nAuthorization: Bearer {server.token}\r\nContent-Length: 1000001"
        connection.sendall(f"POST /api/files?name=t HTTP/1.1\r\n{head}\r\n\r\n".encode())
        assert connection.recv(12) == b"HTTP/1.1 413"
    (large := tmp_path / "large.csv").write_bytes(bytes(1_000_001))
    with pytest.raises(brisknet.BrisknetError, match="the server's limit is 1,000,000"):
        server.client.train(large)


def test_other_uploads_that_are_refused_leave_nothing(server):
    before = set((server.folder / "files").iterdir())
    assert upload(server, "unstated.csv", iter([bytes(1_000_000), b"1"])).status_code == 413
    assert upload(server, "dense.zip", zipped({"a": bytes(1_000_001)})).status_code == 413
    assert upload(server, "false.zip", "a,b").status_code == 422
    assert upload(server, "empty.csv", "").status_code == 422
    assert server.ask("POST", "/files?name=form.csv", files={"f": "a,b"}).status_code == 422
    assert set((server.folder / "files").iterdir()) == before


def test_the_limits_of_the_queue_and_of_models(server, flowers):
    client, data = server.client, server.client.upload(flowers)
    with pytest.raises(brisknet.BrisknetError, match="the limit here is 10,000"):
        client.train(data, hidden=(100, 100))
    for kind, options in ("train", {"hidden": 2000}), ("sweep", {"vary": "hidden=5/2000"}):
        with pytest.raises(brisknet.BrisknetError, match="16,003 weights"):
            getattr(client, kind)(data, target="kind", model="mlp", **options).wait(PATIENCE)
    jobs = [client.train(data, **ENDLESS)]
    next(jobs[0].events())
    jobs += [client.train(data, **ENDLESS) for _ in range(3)]
    assert server.ask("POST", "/jobs", json={"data": data["id"]}).status_code == 429
    for each in jobs:
        each.delete()


def test_https_with_a_certificate_that_an_authority_must_vouch_for(tmp_path, monkeypatch):
    made = own_certificate(Folder(tmp_path), [])
    (pem := tmp_path / "both.pem").write_bytes(made.key_file.read_bytes() + made.file.read_bytes())
    with serving(tmp_path / "store", "--workers", 0, "--certificate", pem) as server:
        with pytest.raises(brisknet.BrisknetError, match="CERTIFICATE_VERIFY_FAILED"):
            server.client.status()
        ask = f"import brisknet; print(brisknet.Client({server.link!r}).status()['version'])"
        monkeypatch.setenv("SSL_CERT_FILE", str(pem))
        assert (
            subprocess.check_output([sys.executable, "-c", ask], text=True).strip()
            == brisknet.__version__
        )


def test_a_key_always_gives_the_same_certificate_and_no_other_does():
    first, again, other = (security_from(each).tls_ca_file for each in ("a", "a", "b"))
    assert first == again != other


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(server, flowers, tmp_path):
    server.client.train(flowers, target="kind", model="mlp", hidden=4, epochs=1).wait(PATIENCE)
    options = "--checks not_a_server_error --max-examples 10 --seed 1 --phases fuzzing"
    token = "--header", f"Authorization: Bearer {server.token}"
    command = [*SCHEMATHESIS, "run", f"{server.url}/openapi.json", *token, *options.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout
