"""An etcd that wants TLS, a client certificate and a login."""

import subprocess
from contextlib import closing
from dataclasses import replace

import pytest

from nodeyard.store.base import StoreError
from nodeyard.store.etcd import EtcdStore
from nodeyard.store.gateway import Access, Gateway, Unreachable, encode, end_of, put
from tests.store.commands import SANDBOX, serve
from tests.support.certificates import self_signed
from tests.support.chains import TRUSTED, Chain, defaults_of
from tests.support.etcd import Etcd, free_ports, program
from tests.support.migrations import node
from tests.support.processes import eventually

PASSWORD = "right-secret"


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """Gives it with the login of a user who has only the rights that the docs ask for."""
    folder = tmp_path_factory.mktemp("guarded")
    cert, key = self_signed(folder)
    flags = [f"--cert-file={cert}", f"--key-file={key}", f"--trusted-ca-file={cert}"]
    tls = Access(tls=True, ca=cert, cert=cert, key=key)
    with Etcd(folder, flags=[*flags, "--bcrypt-cost=4"], access=tls) as etcd:
        with closing(Gateway(etcd.url(""), tls)) as admin:
            for name in ("root", "yard"):
                admin.call("auth/user/add", {"name": name, "password": PASSWORD})
                admin.call("auth/role/add", {"name": name})
                admin.call("auth/user/grant", {"user": name, "role": name})
            for prefix in (b"/yard/", b"/library/", b"/eru/"):
                span = {"key": encode(prefix), "range_end": encode(end_of(prefix))}
                rights = span | {"permType": "READWRITE"}
                admin.call("auth/role/grant", {"name": "yard", "perm": rights})
            admin.call("auth/enable", {})
        yield etcd, replace(tls, user="yard", password=PASSWORD)


def section(login):
    files = {"ca": str(login.ca), "cert": str(login.cert), "key": str(login.key)}
    return files | {"user": login.user, "password": login.password}


def test_a_login_is_renewed_and_each_refusal_has_its_cause(guarded):
    etcd, login = guarded
    url = etcd.url("library")
    with closing(Gateway(url, login)) as gateway, closing(EtcdStore(gateway)) as store:
        store.commit({"a": "1"})
        gateway._clients[0].session.headers["Authorization"] = "expired.1"
        assert list(store.read()) == [("a", "1")]
    for where, bad, cause in [
        (url, replace(login, user=None, password=None), "user name is empty"),
        (url, replace(login, password="wrong-secret"), "authentication failed"),
        (url, replace(login, ca=None), "CERTIFICATE_VERIFY_FAILED"),
        (url, replace(login, cert=None, key=None), "cannot use"),
        (etcd.url("theirs"), login, "permission denied"),
    ]:
        with closing(Gateway(where, bad)) as gateway, pytest.raises(StoreError) as refusal:
            EtcdStore(gateway)
        assert cause in str(refusal.value)
        assert "-secret" not in str(refusal.value)


def test_the_store_trusts_what_etcdctl_trusts(tmp_path, monkeypatch):
    def etcdctl_trusts(authority):
        options = [f"--endpoints=https://127.0.0.1:{etcd.ports[0]}", f"--cacert={authority}"]
        command = [program("etcdctl"), *options, "--command-timeout=2s", "get", "a"]

        def verdict():
            """On a busy machine, the time can run out before the handshake."""
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode == 0 or "x509" in done.stderr:
                return done
            assert "deadline exceeded" in done.stderr, done.stderr
            return None

        return eventually(verdict).returncode == 0

    def store_trusts(authority):
        with closing(Gateway(etcd.url("yard"), Access(tls=True, ca=authority))) as gateway:
            try:
                return bool(gateway.moment())
            except Unreachable as error:
                if "CERTIFICATE_VERIFY_FAILED" not in str(error):
                    raise
                return False

    chain = Chain(tmp_path)
    authorities = {name: getattr(chain, name) for name in TRUSTED}
    flags = [f"--cert-file={chain.served}", f"--key-file={chain.key}"]
    with Etcd(tmp_path, flags=flags, access=Access(tls=True, ca=chain.root)) as etcd:
        assert {name: etcdctl_trusts(path) for name, path in authorities.items()} == TRUSTED
        for version in ("3.11", "3.13"):
            with defaults_of(version):
                assert {name: store_trusts(path) for name, path in authorities.items()} == TRUSTED
        # The system's authorities count only if none is named.
        monkeypatch.setenv("SSL_CERT_FILE", str(chain.root))
        assert store_trusts(None)
        assert not store_trusts(chain.stranger)


def test_a_server_logs_in_or_exits_with_the_cause(guarded, yard):
    etcd, login = guarded
    wrong = section(replace(login, password="wrong-secret"))
    yard.configure({}, store=etcd.url("yard"), etcd=wrong)
    refusal = yard.cli("serve", status=1).stderr
    assert "authentication failed" in refusal
    serve(yard.configure({"sandbox": SANDBOX}, store=etcd.url("yard"), etcd=section(login)))
    lease = yard.client.acquire("small")
    export = yard.cli("store", "export").stdout
    assert lease.id in export
    assert yard.token not in export + yard.log
    assert "-secret" not in refusal + export + yard.log


def test_a_migration_logs_in_and_passes_over_a_dead_endpoint(guarded, yard):
    etcd, login = guarded
    with closing(Gateway(etcd.url("eru"), login)) as gateway:
        gateway.swap({}, [put(f"/eru{k}".encode(), value.encode()) for k, value in node().items()])
        url = f"etcd://127.0.0.1:{free_ports(1)[0]},127.0.0.1:{etcd.ports[0]}"
        yard.configure({}, etcd=section(login))
        assert yard.json("migrate", "eru", "--upgrade", "--store", url)["changed"] == 1
        assert gateway.count(b"/eru/resource/") == 2
