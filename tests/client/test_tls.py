"""Trusting a real server's certificate, and saying what is wrong when that fails."""

import ssl
from contextlib import closing

import pytest

from nodeyard.client import Client, Unreachable
from nodeyard.util import limits, state_files
from tests.support.certificates import issue, secure
from tests.support.processes import Yard

# A test that waited so long would be stopped, so these show that a mistake is not retried.
FOR_EVER = 1e6


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with closing(Yard(tmp_path_factory.mktemp("tls"))) as yard:
        yard.authority = secure(yard.local())
        yield yard.start()


def refusals(url, **how):
    """Return what a request raises, which a command must raise too."""
    with Client(url, "secret", patience=FOR_EVER, **how) as client:
        with pytest.raises(Unreachable) as request:
            client.status()
        with pytest.raises(Unreachable) as command:
            client.run("node", ["true"])
    assert str(request.value) == str(command.value)
    assert "\n" not in str(request.value)
    return str(request.value)


@pytest.mark.parametrize("source", ["argument", "NODEYARD_CA", "SSL_CERT_FILE"])
def test_requests_and_commands_go_over_tls(shared, monkeypatch, source):
    monkeypatch.setenv(source, str(shared.authority))
    ca = shared.authority if source == "argument" else None
    with Client(shared.url, shared.token, ca=ca) as client, client.lease("small") as lease:
        assert lease.run(["echo", "hello"]).stdout == b"hello\n"


def test_a_commands_reader_and_writer_are_never_in_openssl_together(shared, monkeypatch):
    inside, overlaps = set(), []

    def watched(call):
        def watch(socket, *arguments):
            if socket in inside:
                overlaps.append(call.__name__)
            inside.add(socket)
            try:
                return call(socket, *arguments)
            finally:
                inside.discard(socket)

        return watch

    for name in ("recv", "send"):
        monkeypatch.setattr(ssl.SSLSocket, name, watched(getattr(ssl.SSLSocket, name)))
    data = bytes(range(256)) * 2**15
    with shared.client.lease("small") as lease:
        assert lease.run(["cat"], input=data).stdout == data
    assert not overlaps


def test_a_bare_address_means_https_when_there_is_a_ca(shared):
    with Client(shared.url.removeprefix("https://"), shared.token, ca=shared.authority) as client:
        assert client.create_sign_in_link().url.startswith(f"{shared.url}/#sign-in=")


def test_each_mistake_is_named_at_once_with_its_cure(shared, tmp_path):
    assert "with --ca or NODEYARD_CA" in refusals(shared.url)
    other = issue(tmp_path / "other.pem")
    assert f"{other} must hold it" in refusals(shared.url, ca=other)
    by_name = shared.url.replace("127.0.0.1", "localhost")
    assert "use a host name that the certificate lists" in refusals(by_name, ca=shared.authority)
    assert refusals(shared.url.replace("https", "http")).endswith(f"TLS; use {shared.url}")


def test_https_to_a_plain_server_is_named_and_another_server_is_tried(shared, yard):
    wrong = yard.fake().start().url.replace("http", "https")
    assert refusals(wrong).endswith(f"or use {yard.url}")
    with Client(f"{wrong},{shared.url}", shared.token, ca=shared.authority) as client:
        assert client.status().installation == shared.client.status().installation


@pytest.mark.parametrize(
    "saved",
    [
        lambda pem: pem.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda pem: pem.encode("utf-16"),
        lambda pem: pem.replace("\n", "\r").strip().encode(),
        lambda pem: f"# Autorit\xe9\n{pem}".replace("\n", " \n  ").encode("latin-1"),
        ssl.PEM_cert_to_DER_cert,
    ],
    ids=["a mark and CRLF", "UTF-16", "CR", "indented, with a comment", "DER"],
)
def test_an_authority_is_read_however_it_was_saved(shared, tmp_path, saved):
    (tmp_path / "ca").write_bytes(saved(shared.authority.read_text()))
    with Client(shared.url, shared.token, ca=tmp_path / "ca") as client:
        assert client.whoami().role == "admin"


def test_a_file_that_is_no_certificate_is_refused(shared, tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "huge").write_bytes(bytes(limits.CERTIFICATE_BYTES + 1))
    for path, cause in (
        (tmp_path / "missing", "No such file"),
        (tmp_path / "empty", "holds no certificate"),
        (shared.authority.with_suffix(".key"), "holds no certificate"),
        (tmp_path / "huge", "limit of 4MiB"),
    ):
        with pytest.raises(ValueError, match=cause):
            Client(shared.url, ca=path)


def test_a_config_leads_to_exactly_the_served_certificate_whatever_it_names(yard, monkeypatch):
    authority = secure(yard.local(), "DNS:yard.example")
    yard.start()
    monkeypatch.setenv("NODEYARD_CA", "missing")
    copy = yard.state_dir / state_files.CERT_FILE
    with Client.from_config(yard.config) as client, Client.from_config(yard.config) as idle:
        with client.lease("small") as lease:
            assert lease.run(["echo", "hello"]).stdout == b"hello\n"
        before = copy.read_text()
        issue(yard.directory / "server.pem", "DNS:yard.example", authority)
        client.reload()  # unlike a signal, this waits until the server has written the copy
        assert copy.read_text() != before
        assert idle.whoami().role == "admin"
    # That chain has the authority of the one that is served, which is not enough.
    copy.write_text(before)
    with Client.from_config(yard.config) as client, pytest.raises(Unreachable, match="restart"):
        client.whoami()
