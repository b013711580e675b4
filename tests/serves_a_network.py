"""Servers that listen on all addresses. `test_namespaces` runs this in a network of its own.

It is given a table, and its folder is to be on PYTHONPATH.
"""

import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import psutil
from serving import PATIENCE, running, serving

import brisknet

V4, V6 = "10.9.0.1", "fd00::1"
NOTING_CONNECTIONS = """
import sys

def note(event, details):
    if event == "socket.connect" and isinstance(details[1], tuple):
        with open({path!r}, "a") as file:
            print(details[1][0], file=file)

sys.addaudithook(note)
"""


def make_network():
    cards = psutil.net_if_stats().values()
    assert not any(each.isup for each in cards), "this needs a new network namespace"
    socket.sethostname("head")
    Path("hosts").write_text(f"127.0.0.1 localhost\n{V4} head\n")
    for command in (
        "mount --bind hosts /etc/hosts",
        "ip link set lo up",
        f"ip address add {V4}/32 dev lo",
        f"ip address add {V6}/128 dev lo nodad",
    ):
        subprocess.run(command.split(), check=True)


def check_https(server, table):
    said = server.log.read_text()
    fingerprint = re.search(r"fingerprint is ([0-9A-F:]{95})", said)[1].replace(":", "").lower()
    fragment = f"token={server.token}&fingerprint={fingerprint}"
    assert server.link == f"https://head:{server.port}/#{fragment}"
    assert f"use an address: {V4}, {V6}." in said and server.invitation.startswith("tls://head:")
    by_ipv6 = brisknet.Client(server.link.replace("head", f"[{V6}]"))
    with running("worker", server.invitation.replace("head", f"[{V6}]"), "--workers", 1):
        job = server.client.train(table, target="kind", model="mlp", epochs=2, parallel="trials")
        assert by_ipv6.network("xor", 2, 1).get_topology()["inputs"] == 2
        assert job.wait(PATIENCE).model().n_iter_ == 2
        assert [each["host"] for each in by_ipv6.status()["workers"]] == [V6]
    for host in ("head", V4, f"[{V6}]") if shutil.which("curl") else ():
        trust = "--noproxy", "*", "--cacert", server.folder / "https-certificate.pem"
        page = subprocess.check_output(["curl", "-sS", *trust, f"https://{host}:{server.port}/"])
        assert b"brisknet" in page


if __name__ == "__main__":
    make_network()
    notes = Path("connections").resolve()
    usual = (Path(__file__).parent / "children" / "sitecustomize.py").read_text()
    Path("sitecustomize.py").write_text(usual + NOTING_CONNECTIONS.format(path=str(notes)))
    with serving(Path("store"), "--host", "::", "--workers", 0) as server:
        check_https(server, sys.argv[1])
    with serving(Path("store"), "--host", "0.0.0.0", "--plain-http", "--workers", 0) as server:
        assert server.link == f"http://head:{server.port}/#token={server.token}"
        assert server.client.networks() == ["xor"]
    assert {V6} <= set(notes.read_text().split()) <= {"127.0.0.1", V4, V6}, notes.read_text()
