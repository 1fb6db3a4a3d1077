import subprocess
from contextlib import closing, suppress
from dataclasses import replace

import pytest

from nodeyard.config.settings import Settings
from nodeyard.store.base import StoreError
from nodeyard.store.etcd import EtcdSnapshot, EtcdStore
from nodeyard.store.gateway import Access, Gateway, delete, put
from tests.store.suite import StoreSuite
from tests.support.etcd import Etcd


class TestEtcd(StoreSuite):
    @pytest.fixture
    def settings(self, etcd_url):
        return Settings(store=etcd_url)


@pytest.fixture
def gateway(etcd_url):
    with closing(Gateway(etcd_url)) as gateway:
        yield gateway


@pytest.mark.parametrize("writes", range(6))
def test_a_large_batch_cut_short_is_all_or_nothing_and_tidied(etcd_url, gateway, writes):
    batch = {f"n/{number:03}": "v" for number in range(150)}
    with closing(EtcdStore(etcd_url)) as store:
        write, left = store._write, iter(range(writes))
        store._write = lambda operations: (next(left), write(operations))
        with pytest.raises(StopIteration):
            store.commit(batch)
    expected = batch if writes >= 2 else {}
    assert dict(EtcdSnapshot(gateway).read()) == expected
    with closing(EtcdStore(etcd_url)) as store:
        assert not list(gateway.range(f"{gateway.prefix}/staged/".encode()))
        assert dict(store.read()) == expected


def test_a_deposed_leader_that_does_not_know_it_commits_nothing(etcd_url, gateway):
    with closing(EtcdStore(etcd_url)) as old:
        gateway.swap({}, [delete(f"{gateway.prefix}/leader".encode())])
        with closing(EtcdStore(etcd_url)) as new:
            for _ in range(2):
                with pytest.raises(StoreError, match="no longer leads"):
                    old.commit({"a": "stale"})
            assert list(new.read()) == []


def test_a_newer_format_is_refused_untouched(etcd_url, gateway):
    revision = gateway.swap({}, [put(f"{gateway.prefix}/format".encode(), b"2")])
    with pytest.raises(StoreError, match="has format 2"):
        EtcdStore(etcd_url)
    assert gateway.revision() == revision


def test_tls_and_a_login(tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /O=test -addext"
    names = "subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [*make.split(), names, "-out", cert, "-keyout", key], check=True, capture_output=True
    )
    flags = [f"--cert-file={cert}", f"--key-file={key}", f"--trusted-ca-file={cert}"]
    tls = Access(tls=True, ca=cert, cert=cert, key=key)
    login = replace(tls, user="root", password="right-secret")
    with Etcd(tmp_path, flags=[*flags, "--bcrypt-cost=4"], access=tls) as etcd:
        url = etcd.url("yard")
        with closing(Gateway(url, tls)) as admin:
            admin.call("auth/user/add", {"name": "root", "password": login.password})
            with suppress(StoreError):  # some releases have the role built in
                admin.call("auth/role/add", {"name": "root"})
            admin.call("auth/user/grant", {"user": "root", "role": "root"})
            admin.call("auth/enable", {})
        with closing(EtcdStore(url, login)) as store:
            store.commit({"a": "1"})
            store._gateway._clients[0].session.headers["Authorization"] = "expired.1"
            assert list(store.read()) == [("a", "1")]
        for bad, cause in [
            (tls, "user name is empty"),
            (replace(login, password="wrong-secret"), "authentication failed"),
            (replace(login, ca=None), "CERTIFICATE_VERIFY_FAILED"),
            (replace(login, cert=None, key=None), "cannot reach"),
        ]:
            with pytest.raises(StoreError, match=cause) as refusal:
                EtcdStore(url, bad)
            assert "-secret" not in str(refusal.value)
