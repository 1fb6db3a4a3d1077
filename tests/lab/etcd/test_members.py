"""Members that cannot serve Nodeyard: learners, and those whose gateway is off."""

from contextlib import closing

import pytest

from nodeyard.store.etcd import EtcdStore
from nodeyard.store.gateway import Gateway, Unreachable
from tests.support.etcd import Etcd, free_ports


def url(*ports):
    return f"etcd://{','.join(f'127.0.0.1:{port}' for port in ports)}/yard"


def assert_passed_over(port, healthy):
    with closing(Gateway(url(port, healthy))) as gateway, closing(EtcdStore(gateway)) as store:
        store.commit({"a": "1"})
        assert dict(store.read()) == {"a": "1"}


def test_a_learner_is_passed_over_or_waited_for(tmp_path):
    with Etcd(tmp_path) as etcd:
        learner = etcd.add_learner()
        with closing(Gateway(url(learner))) as gateway:
            for path in ("lease/grant", "lease/keepalive"):
                with pytest.raises(Unreachable, match="not supported for learner"):
                    gateway.call(path, {})
        assert_passed_over(learner, etcd.ports[0])


def test_a_gateway_that_is_off_is_named_and_passed_over(tmp_path, etcd, yard):
    with Etcd(tmp_path, gateway=False) as without:
        (port,) = without.ports
        refusal = yard.configure({}, store=url(port)).cli("serve", status=1).stderr
        assert "--enable-grpc-gateway=true" in refusal
        with (
            closing(Gateway(url(port, *free_ports(1)))) as gateway,
            pytest.raises(Unreachable, match=r"gateway is off.*Connection refused"),
        ):
            gateway.moment()
        assert_passed_over(port, etcd.ports[0])
