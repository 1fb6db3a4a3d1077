"""Proxies and TLS, against stand-ins for the API server and the proxy."""

import base64
import json

import pytest

from nodeyard.config.errors import ConfigError
from nodeyard.sdk import AuthFailed, Connection, DriverError, Instance, Rejected, State
from nodeyard_kubernetes.proxies import Proxy as ProxyURL
from tests.lab.kubernetes.provider import Provider
from tests.lab.kubernetes.proxy import HIDDEN, Proxy
from tests.lab.kubernetes.stand_in import TOKEN, Answer, StandIn, refusal
from tests.support.chains import TRUSTED, Chain, defaults_of, server_tls

POD = Instance(
    id="uid",
    tags={},
    state=State.RUNNING,
    connection=Connection(type="kubernetes-pod", details={"pod": "p"}),
)
SANDBOX = {"kind": "namespace", "cores": 1, "memory": "1GiB"}
LOGIN, IN_A_URL = "me:hush@/+%", "me:hush%40%2F+%25"


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    return Chain(tmp_path_factory.mktemp("chain"))


@pytest.fixture
def server(tmp_path, chain):
    with StandIn(tmp_path, server_tls(chain.served, chain.key)) as stand_in:
        yield stand_in


@pytest.fixture(autouse=True)
def _no_proxies(monkeypatch):
    for name in ("all_proxy", "http_proxy", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


def configure(server, authority, /, **cluster):
    cluster = {key.replace("_", "-"): value for key, value in cluster.items()}
    server.write_kubeconfig({"token": TOKEN}, **cluster | {"certificate-authority": str(authority)})
    return server.provider()


def hidden(server):
    return server.url.replace("127.0.0.1", HIDDEN)


def assert_reached(server, provider):
    """A request and a command each have a connection of their own."""
    provider.listing()
    server.answers = [refusal(403, "Forbidden", "the command got here")]
    with pytest.raises(Rejected, match="the command got here"):
        provider.start(POD, "true")


def failures(provider):
    for call in (provider.listing, lambda: provider.start(POD, "true")):
        with pytest.raises(DriverError) as failure:
            call()
        yield failure.value


@pytest.mark.parametrize("version", ["3.11", "3.13"])
@pytest.mark.parametrize(("authority", "is_trusted"), TRUSTED.items())
def test_any_certificate_of_the_chain_can_be_the_authority(
    server, chain, version, authority, is_trusted
):
    with defaults_of(version):
        provider = configure(server, getattr(chain, authority))
        if is_trusted:
            assert_reached(server, provider)
        else:
            assert [type(each) for each in failures(provider)] == [AuthFailed] * 2
            assert server.requests == []


def test_a_name_in_the_subject_alone_is_not_trusted(tmp_path, chain):
    leaf = chain.named_only_by_subject(HIDDEN)
    with StandIn(tmp_path, server_tls(leaf, leaf.with_suffix(".key"))) as server:
        for failure in failures(configure(server, chain.intermediate, tls_server_name=HIDDEN)):
            assert "Hostname mismatch" in str(failure)


@pytest.mark.parametrize("scheme", ["socks5", "http", "https"])
@pytest.mark.parametrize(("login", "in_url"), [("", ""), (LOGIN, f"{IN_A_URL}@")])
def test_a_proxy_resolves_the_name_and_carries_requests_and_commands(
    server, chain, scheme, login, in_url
):
    with Proxy(scheme, login, server_tls(chain.served, chain.key)) as proxy:
        url = f"{scheme}://{in_url}{proxy.address}/ignored"
        provider = configure(server, chain.intermediate, server=hidden(server), proxy_url=url)
        assert_reached(server, provider)
    assert proxy.targets == [(HIDDEN, server.server_port)] * len(server.requests)
    assert not any("Proxy-Authorization" in each.headers for each in server.requests)


@pytest.mark.parametrize(("scheme", "prefix"), [("socks5", "socks5://"), ("http", "")])
def test_the_environments_proxy_is_used(server, chain, monkeypatch, scheme, prefix):
    with Proxy(scheme) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", prefix + proxy.address)
        assert_reached(server, configure(server, chain.root, server=hidden(server)))


def test_the_environments_other_proxies_do_not_count(server, chain, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks5://127.0.0.1:1")
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:1")
    provider = configure(server, chain.root, server=hidden(server))
    assert provider.driver.api.session().transport.proxy is None


@pytest.mark.parametrize(("scheme", "cause"), [("socks5", "authentication fail"), ("http", "407")])
def test_a_proxys_refusal_is_named_and_its_password_is_not(server, chain, scheme, cause):
    with Proxy(scheme, LOGIN) as proxy:
        url = f"{scheme}://me:wrong-secret@{proxy.address}"
        for failure in failures(configure(server, chain.root, proxy_url=url)):
            assert f"through the proxy {scheme}://{proxy.address}: " in str(failure)
            assert cause in str(failure)
            assert "wrong-secret" not in str(failure)
    for failure in failures(configure(server, chain.root, proxy_url=url)):
        assert f"through the proxy {scheme}://{proxy.address}: " in str(failure)
    assert server.requests == []


@pytest.mark.parametrize(
    "url",
    [
        "socks4://me:hush@127.0.0.1:1",
        "127.0.0.1:1",
        "socks5://",
        "socks5://me:hush",
        "http://me:hush@[::1",
        "http://localhost:1/hush@127.0.0.1:1",
    ],
)
def test_a_bad_proxy_is_refused_before_any_request(server, chain, url):
    for failure in failures(configure(server, chain.root, proxy_url=url)):
        assert isinstance(failure, Rejected)
        assert "`proxy-url` is not of the form SCHEME://HOST:PORT" in str(failure)
        assert "hush" not in str(failure)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("socks5://bastion", "socks5://bastion:1080"),
        ("SOCKS5H://[::1]:9/", "socks5://[::1]:9"),
        ("https://me@bastion", "https://me:@bastion:443"),
    ],
)
def test_a_proxys_url_has_kubectls_defaults(written, meant):
    assert ProxyURL.parse(written).url() == meant


def holder_of(server, **options):
    options["kubeconfig"] = "kubeconfig"
    section = {"driver": "kubernetes", "options": options, "labels": {"sandbox": SANDBOX}}
    return Provider(server.kubeconfig.parent, section)


def given_cluster(server, provider):
    granted = {"token": "theirs", "expirationTimestamp": "2030-01-01T00:00:00Z"}
    server.answers = [Answer(201, {"kind": "TokenRequest", "status": granted})]
    connection = Connection(type="kubernetes-namespace", details={"namespace": "n"})
    content = provider.driver.namespaces.credential(connection, 600).content
    return json.loads(content)["clusters"][0]["cluster"]


def test_a_holder_gets_the_proxy_but_never_the_operators_login(server, chain):
    with Proxy("socks5") as proxy:
        configure(server, chain.root, proxy_url=f"socks5h://{proxy.address}")
        with holder_of(server) as provider:
            assert given_cluster(server, provider)["proxy-url"] == f"socks5://{proxy.address}"
    with Proxy("socks5", LOGIN) as proxy:
        configure(server, chain.root, proxy_url=f"socks5://{IN_A_URL}@{proxy.address}")
        with holder_of(server) as provider:
            assert (
                "set the provider's `holder-proxy-url`" in provider.snapshot().unpriced["sandbox"]
            )
            with pytest.raises(Rejected, match="holder-proxy-url"):
                given_cluster(server, provider)
        for chosen, given in [("none", None), ("http://a:b@bastion:3", "http://a:b@bastion:3")]:
            with holder_of(server, **{"holder-proxy-url": chosen}) as provider:
                assert given_cluster(server, provider).get("proxy-url") == given
    with pytest.raises(ConfigError, match="not of the form SCHEME://HOST:PORT"):
        holder_of(server, **{"holder-proxy-url": "bastion"})


def test_a_holder_gets_the_authoritys_certificates_and_nothing_else(server, chain, tmp_path):
    certificate = chain.root.read_text()
    both = tmp_path / "both.pem"
    both.write_text(certificate + chain.root.with_suffix(".key").read_text(), "utf-8-sig")
    given = given_cluster(server, configure(server, both))
    assert base64.b64decode(given["certificate-authority-data"]).decode() == certificate

    with pytest.warns(match="Unverified HTTPS"):
        given = given_cluster(server, configure(server, both, insecure_skip_tls_verify=True))
    assert given == {"server": server.url, "insecure-skip-tls-verify": True}
