"""Where the client sends its token, and what it lets a server print. The servers are stand-ins."""

import json
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec

import brisknet
from brisknet.hosts import is_loopback
from brisknet.remote.connection import ServerLink, opener_for
from brisknet.server import endpoint as certificates
from brisknet.server.folder import Folder

FINGERPRINT = "ab" * 32
ESCAPE = "\x1b]0;title\x07"


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """No mistake of the client's can reach another machine, and it meets no real proxy."""
    connect = socket.create_connection

    def guarded(address, *more, **options):
        assert address[0] in ("127.0.0.1", "localhost"), address
        return connect(address, *more, **options)

    monkeypatch.setattr(socket, "create_connection", guarded)
    for name in "http_proxy", "https_proxy", "no_proxy", "BRISKNET_TOKEN":
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    opener_for.cache_clear()
    yield
    opener_for.cache_clear()


@contextmanager
def answering(answer, status=200, certificate=None):
    """Gives its port, and a list of the tokens that it has been sent."""
    tokens = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.do_GET()

        def do_GET(self):
            tokens.append(self.headers["Authorization"])
            self.send_response(status)
            self.send_header("Content-Length", len(body := json.dumps(answer).encode()))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *details):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *details: None  # a client that hangs up
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate.file, certificate.key_file)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.server_port, tokens
        finally:
            server.shutdown()


@pytest.fixture
def certificate(tmp_path):
    return certificates.own_certificate(Folder(tmp_path), ["head", "10.9.0.1"])


def test_loopback_is_known_in_any_spelling():
    near = "127.0.0.1 127.9.8.7 127.1 2130706433 0x7f.0.0.1 127.0.0.1. ::1 0:0:0:0:0:0:0:1 "
    near += "::ffff:127.0.0.1 localhost LocalHost. a.localhost localhost.localdomain ip6-localhost"
    far = "128.0.0.1 127.0.0.1.example localhost.example notlocalhost ::2 ::ffff:10.0.0.1 0.0.0.0"
    assert [each for each in near.split() if not is_loopback(each)] == []
    assert [each for each in far.split() if is_loopback(each)] == []


def test_a_proxy_gets_nothing_that_is_for_loopback_and_is_named_in_errors(monkeypatch):
    with answering({}) as (port, heard), answering(None, 503) as (proxy, overheard):
        monkeypatch.setenv("http_proxy", f"http://user:password@127.0.0.1:{proxy}")
        for host in "127.0.0.1", "localhost":
            brisknet.Client(f"http://{host}:{port}/#token=secret").status()
        assert (heard, overheard) == (["Bearer secret"] * 2, [])
        named = rf"head:8750 \(through the proxy 127.0.0.1:{proxy}\)"
        with pytest.raises(brisknet.BrisknetError, match=f"{named} does not answer"):
            brisknet.Client("http://head:8750").status()
    with pytest.raises(brisknet.BrisknetError, match=f"cannot reach .*{named}"):
        brisknet.Client("http://head:8750").status()


@pytest.mark.parametrize(
    ("link", "url"),
    [
        ("127.0.0.1:8750", "http://127.0.0.1:8750"),
        ("[::1]:8750/#token=t", "http://[::1]:8750"),
        ("head:8750/#token=t", "https://head:8750"),
        (f"localhost:8750/#token=t&fingerprint={FINGERPRINT}", "https://localhost:8750"),
        ("http://head:8750/#token=t", "http://head:8750"),
    ],
)
def test_a_link_without_a_scheme_is_plain_only_on_loopback(link, url):
    assert ServerLink.parse(link).url == url


@pytest.mark.parametrize(
    ("link", "message"),
    [
        (f"https://head:1/#token=t&fingerprint={FINGERPRINT[:-1]}", "not whole"),
        ("https://head:1/#token=t&fingerprint=", "not whole"),
        (f"http://head:1/#token=t&fingerprint={FINGERPRINT}", "use https"),
    ],
)
def test_a_fingerprint_is_never_passed_over(link, message):
    with pytest.raises(brisknet.BrisknetError, match=message):
        brisknet.Client(link)


def test_the_token_goes_only_to_the_certificate_that_the_link_names(certificate, monkeypatch):
    right = f"fingerprint={certificate.fingerprint.hex()}"
    with answering({}, certificate=certificate) as (port, heard):
        url = f"https://127.0.0.1:{port}"
        for more, message in (f"&fingerprint={FINGERPRINT}", "link's fingerprint"), ("", "whole"):
            with pytest.raises(brisknet.BrisknetError, match=f"was sent nothing.*{message}"):
                brisknet.Client(f"{url}/#token=secret{more}").status()
        assert not heard
        brisknet.Client(f"{url}/#token=a&{right}").status()
        brisknet.Client(f"{url}/#fingerprint={certificate.fingerprint.hex(':')}", "b").status()
        monkeypatch.setenv("BRISKNET_TOKEN", f"c&{right}")
        brisknet.Client(url).status()
        assert heard == ["Bearer a", "Bearer b", "Bearer c"]


def test_a_servers_own_certificate_suits_browsers_and_strict_clients(certificate):
    made = x509.load_pem_x509_certificate(certificate.file.read_bytes())
    assert isinstance(made.public_key().curve, ec.SECP256R1)
    assert made.not_valid_after_utc - made.not_valid_before_utc < timedelta(days=825)
    assert not made.extensions.get_extension_for_class(x509.BasicConstraints).value.ca
    context = ssl.create_default_context(cafile=certificate.file)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    with answering({}, certificate=certificate) as (port, _):
        for name in "head", "10.9.0.1", "localhost":
            with socket.create_connection(("127.0.0.1", port)) as plain:
                context.wrap_socket(plain, server_hostname=name).close()


def test_a_certificate_is_kept_until_it_is_about_to_expire(certificate, tmp_path, monkeypatch):
    assert certificates.own_certificate(Folder(tmp_path), ["moved"]) == certificate
    monkeypatch.setattr(certificates, "_RENEWED_BEFORE", timedelta(days=900))
    renewed = certificates.own_certificate(Folder(tmp_path), ["moved"])
    assert renewed.fingerprint != certificate.fingerprint
    with answering({}, certificate=renewed) as (port, _):
        brisknet.Client(f"127.0.0.1:{port}/#fingerprint={renewed.fingerprint.hex()}").status()


def test_sending_a_job_imports_no_numpy(tmp_path):
    (tmp_path / "a.wav").write_text("sound")
    with answering({"id": 1, "limits": {"upload_bytes": 1000}}) as (port, heard):
        script = f"""import sys, brisknet
brisknet.Client("127.0.0.1:{port}").train(sys.argv[1], hidden=(8, 8))
assert "numpy" not in sys.modules"""
        subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    assert len(heard) == 3


def test_a_server_cannot_steer_the_terminal(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")  # so that the bar is drawn
    monkeypatch.setenv("TERM", "xterm")
    progress = {"title": ESCAPE + "{title}", "completed": 1, "total": 2, "status": ESCAPE}
    job = {"id": 1, "state": "failed", "error": ESCAPE, "progress": progress}
    news = {"id": 1, "job": job, "events": []}
    with answering(news) as (port, _), pytest.raises(brisknet.BrisknetError) as failure:
        brisknet.Client(f"127.0.0.1:{port}").job(1).wait(verbose=True)
    with answering({"detail": ESCAPE}, 422) as (port, _), pytest.raises(ValueError) as refusal:
        brisknet.Client(f"127.0.0.1:{port}").status()
    for text in capsys.readouterr().err, str(failure.value), str(refusal.value):
        assert "\x1b]" not in text and r"\x1b]0;title" in text
