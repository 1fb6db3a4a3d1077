"""Tokens, tenants' rules and TLS, on a real server."""

import json
import re
import signal
import ssl
import subprocess
from contextlib import closing

import httpx
import pytest

from nodeyard.api.http.tls import BadCertificate, Certificate
from nodeyard.client import APIError, Client
from nodeyard.config.errors import ConfigError
from nodeyard.config.loading import load_config
from nodeyard.config.settings import TlsSettings
from nodeyard.util import limits
from tests.support.certificates import self_signed
from tests.support.processes import Yard, eventually
from tests.support.stacks import stack

pytestmark = pytest.mark.slow

PROVIDERS = {
    "cloud": {"driver": "fake", "labels": {"small": {}, "large": {}}},
    "here": {"driver": "local", "labels": {"shell": {}}},
    "shared": {"driver": "local", "admins-only": False, "labels": {"sandbox": {}}},
}
STRICT = {"labels": ["small"], "best-priority": 200, "longest-lease": "10m"}
TENANTS = {"red": {}, "blue": {"best-priority": 10}, "strict": STRICT, "default": {}}


class As:
    def __init__(self, yard, token):
        self.yard, self.token = yard, token

    def __call__(self, method, path, body=None):
        headers = {"Authorization": f"Bearer {self.token}"}
        return self.yard.http.request(method, path, json=body, headers=headers)

    def lease(self, label="small", **terms):
        return self("POST", "/v1/leases?wait=60", {"nodes": {label: 1}} | terms).json()


def token(yard, name, **terms):
    return As(yard, yard.new_token(name, **terms))


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    with closing(Yard(tmp_path_factory.mktemp("team"))) as yard:
        yard.configure(PROVIDERS, tenants=TENANTS).start()
        yard.admin = As(yard, yard.token)
        yard.users = {name: token(yard, f"{name}-user", tenant=name) for name in TENANTS}
        yield yard


def test_a_token_outlives_a_crash_and_is_kept_only_as_a_hash(yard):
    yard.fake().start()
    kept, revoked = (token(yard, name, tenant="any") for name in ("kept", "revoked"))
    assert kept.lease()["tenant"] == "any"
    # A thread writes the log, and a kill loses the lines that it has not reached.
    eventually(lambda: re.search(r"lease.pending .* actor=kept", yard.log))
    yard.http.delete("/v1/tokens/revoked").raise_for_status()
    yard.kill()
    yard.restart()
    assert kept("GET", "/v1/whoami").json()["name"] == "kept"
    assert revoked("GET", "/v1/whoami").status_code == 401
    assert kept.token not in yard.http.get("/v1/tokens").text
    yard.kill()  # a running server renames files
    written = [path.read_bytes() for path in yard.directory.rglob("*") if path.is_file()]
    assert not any(kept.token[3:].encode() in each for each in written)


def test_a_token_expires(team):
    brief = token(team, "brief", role="viewer", ttl="0.01s")
    eventually(lambda: "expired at" in brief("GET", "/v1/whoami").text)
    listed = team.http.get("/v1/tokens").json()["items"]
    assert [each["name"] for each in listed if each["expired"]] == ["brief"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"name": "admin", "role": "admin"}, "the server's own token"),
        ({"name": "red-user", "tenant": "red"}, "revoke it first"),
        ({"name": "new"}, "needs a tenant"),
        ({"name": "new", "tenant": "bleu"}, "did you mean 'blue'"),
        ({"name": "new", "tenant": "cluster:ci"}, "not a valid name"),
        ({"name": "a/b", "tenant": "red"}, "not a valid name"),
        ({"name": "new", "role": "root"}, "'admin', 'user' or 'viewer'"),
    ],
)
def test_a_bad_token_request_is_refused_with_the_cause(team, body, cause):
    assert cause in team.http.post("/v1/tokens", json=body).json()["detail"]


@pytest.mark.parametrize(
    ("tenant", "terms", "cause"),
    [
        ("strict", {"label": "large"}, "may not have the label 'large'; it may have small"),
        ("strict", {"priority": 199}, "the best priority of tenant strict is 200"),
        ("strict", {"ttl": "11m"}, "the longest lease of tenant strict is 10m"),
        ("red", {"priority": 99}, "the best priority of tenant red is 100"),
        ("red", {"label": "shell"}, "only admins may lease the label shell"),
    ],
)
def test_a_lease_must_keep_its_tenants_rules(team, tenant, terms, cause):
    refusal = team.users[tenant].lease(**terms)
    assert (refusal["code"], cause in refusal["detail"]) == ("forbidden", True)


def test_defaults_bend_to_the_tenant(team):
    strict = team.users["strict"]
    lease = strict.lease()
    assert (lease["priority"], team.users["blue"].lease()["priority"]) == (200, 100)
    assert lease["expires_at"] < team.users["red"].lease(ttl="11m")["expires_at"]
    assert strict("POST", f"/v1/leases/{lease['id']}/renew", {"ttl": "1h"}).status_code == 403


def test_keys_are_a_tenants_own_and_stack_names_are_not(team):
    red, blue = team.users["red"], team.users["blue"]
    assert red.lease(key="k")["id"] == red.lease(key="k")["id"] != blue.lease(key="k")["id"]
    shop = {"stack": stack(web=("small", 1))}
    red("POST", "/v1/stacks", shop).raise_for_status()
    assert blue("POST", "/v1/stacks", shop).json()["code"] == "name-taken"
    assert "did you mean" not in blue("GET", "/v1/stacks/shoq").text


def test_a_user_reaches_a_node_only_while_holding_it(team):
    red, key = team.users["red"], {"ssh_keys": ["ssh-ed25519 AAAA"]}
    for holder, status in ((red, 204), (team.admin, 403)):
        lease = red.lease()
        node = f"/v1/nodes/{lease['nodes'][0]['id']}"
        holder("POST", f"{node}/hold", {"reason": "for a look"}).raise_for_status()
        assert red("POST", f"{node}/keys", key).status_code == 204
        red("DELETE", f"/v1/leases/{lease['id']}").raise_for_status()
        assert red("POST", f"{node}/keys", key).status_code == status
    assert red("GET", f"{node}/console").status_code == 403
    assert red("POST", f"{node}/hold", {"reason": "mine now"}).status_code == 403
    assert red("DELETE", node).status_code == 403


def test_holds_do_not_add_up_to_a_lease_of_any_length(team):
    strict = team.users["strict"]
    lease = strict.lease()
    hold = f"/v1/nodes/{lease['nodes'][0]['id']}/hold"
    until = strict("POST", hold, {"reason": "x", "ttl": "1d"}).json()["hold"]["expires_at"]
    assert until < team.users["red"].lease(ttl="11m")["expires_at"]
    strict("DELETE", f"/v1/leases/{lease['id']}")
    assert strict("POST", hold, {"reason": "x", "ttl": "1m"}).status_code == 403


def test_a_user_cannot_enter_a_local_node_that_an_admin_of_their_tenant_leased(team):
    lease = team.admin.lease("shell")
    refused = pytest.raises(APIError, match="only admins may reach nodes of here")
    with Client(team.url, team.users["default"].token) as client, refused:
        client.run(lease["nodes"][0]["id"], ["true"])
    hold = f"/v1/nodes/{lease['nodes'][0]['id']}/hold"
    assert team.users["default"]("POST", hold, {"reason": "x"}).status_code == 403
    team.admin("DELETE", f"/v1/leases/{lease['id']}")


def test_a_request_that_began_before_its_token_was_revoked_does_nothing(team):
    leaver = token(team, "deputy", role="admin")

    def body():
        yield b'{"name": "heir",'
        team.http.get("/healthz")  # by now the head has been read
        team.http.delete("/v1/tokens/deputy").raise_for_status()
        yield b'"role": "admin"}'

    headers = {"Authorization": f"Bearer {leaver.token}"}
    assert team.http.post("/v1/tokens", content=body(), headers=headers).status_code == 401


def test_revoking_a_token_ends_its_commands_and_not_its_leases(team):
    leaver = token(team, "leaver", tenant="red")
    lease = leaver.lease("sandbox")
    node = lease["nodes"][0]["id"]
    with Client(team.url, leaver.token) as client, client.start(node, ["sleep", "600"]) as process:
        team.http.delete("/v1/tokens/leaver")
        with pytest.raises(APIError, match="token leaver was revoked"):
            list(process.output())
    assert team.admin("DELETE", f"/v1/leases/{lease['id']}").json()["reason"].endswith("an admin")


def sign_in(yard, link):
    return As(yard, link.partition("#sign-in=")[2])("POST", "/page/sign-in")


def test_the_link_that_serve_prints_signs_in_once(team):
    (link,) = re.findall(rf"Sign in to the web page: ({team.url}/#sign-in=\S+)", team.log)
    assert As(team, link.partition("=")[2])("GET", "/v1/whoami").status_code == 401
    browser = As(team, sign_in(team, link).json()["token"])
    assert browser("GET", "/v1/whoami").json()["role"] == "admin"
    assert sign_in(team, link).status_code == 401


def test_a_browser_has_its_tokens_rights_and_ends_with_it(team):
    def browser_of(caller):
        reply = sign_in(team, caller("POST", "/v1/sign-in-links").json()["path"]).json()
        return As(team, reply["token"]), reply["expires_at"]

    first, until = browser_of(token(team, "visitor", tenant="red"))
    second, again = browser_of(first)
    assert (second("GET", "/v1/tokens").status_code, again) == (403, until)
    team.http.delete("/v1/tokens/visitor")
    token(team, "visitor", role="admin")
    assert second("GET", "/v1/whoami").status_code == 401


def test_one_tokens_links_crowd_out_only_its_own(team):
    def link(who):
        return team.users[who]("POST", "/v1/sign-in-links").json()["path"]

    blues, first, second, *_ = link("blue"), *(link("red") for _ in range(limits.SIGN_INS + 1))
    assert [sign_in(team, each).status_code for each in (first, second, blues)] == [401, 200, 200]


def test_a_tenant_that_leaves_the_config_can_only_wind_up(yard):
    fake = {"cloud": PROVIDERS["cloud"]}
    yard.configure(fake, tenants={"red": {}, "blue": {}}).start()
    red = token(yard, "red", tenant="red")
    lease = red.lease()
    yard.configure(fake, tenants={"blue": {}}).reload()
    assert red.lease()["detail"] == "tenant red is not in the config"
    assert red("DELETE", f"/v1/leases/{lease['id']}").json()["state"] == "released"


@pytest.mark.parametrize(
    ("sections", "cause"),
    [
        ({"listen": "0.0.0.0:8642"}, "tokens would travel unencrypted"),
        ({"listen": "yard.example:8642"}, "tokens would travel unencrypted"),
        ({"tenants": {"red": {"labels": ["smal"]}}}, "did you mean 'small'"),
        ({"tenants": {"red": {"limits": {"corse": 1}}}}, "did you mean 'cores'"),
    ],
)
def test_a_config_that_only_looks_safe_is_refused(yard, sections, cause):
    with pytest.raises(ConfigError, match=cause):
        load_config(yard.configure(PROVIDERS, **sections).config)


def test_plain_http_beyond_loopback_can_be_asked_for(yard):
    yard.configure({}, **{"listen": "0.0.0.0:8642", "allow-plain-http": True})
    assert load_config(yard.config).settings.allow_plain_http


def test_tls_is_served_and_a_renewed_certificate_is_taken_up(yard, tmp_path):
    def trusted_by(ca):
        try:
            verify = ssl.create_default_context(cafile=ca)
            return httpx.get(f"{yard.url}/healthz", verify=verify, trust_env=False).is_success
        except httpx.ConnectError:
            return False

    old, new = self_signed(tmp_path, "old"), self_signed(tmp_path, "new")
    both = tmp_path / "both.pem"
    both.write_bytes(old[1].read_bytes() + old[0].read_bytes())
    yard.configure({}, tls={"cert": "both.pem", "key": "both.pem"}).start()
    assert (trusted_by(old[0]), trusted_by(new[0])) == (True, False)
    notice = json.loads((yard.state_dir / "server.json").read_text())
    with open(notice["cert"]) as served:
        assert served.read() == old[0].read_text()

    both.write_bytes(old[1].read_bytes() + new[0].read_bytes())
    yard.server.send_signal(signal.SIGHUP)
    eventually(lambda: "the certificate was not reloaded" in yard.log)
    assert trusted_by(old[0])
    both.write_bytes(new[1].read_bytes() + new[0].read_bytes())
    yard.server.send_signal(signal.SIGHUP)
    eventually(lambda: trusted_by(new[0]))

    yard.http.get("/healthz")  # which leaves a connection idle
    yard.server.terminate()
    assert (yard.server.wait(), "timeout graceful shutdown" in yard.log) == (0, False)


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("gone.key", r"gone\.key: No such file"),
        ("other.key", "is not the key of the certificate"),
        ("server.pem", "not a certificate and a key in PEM form"),
        ("locked.key", "has a passphrase"),
    ],
)
def test_a_bad_key_stops_the_start_with_the_cause(tmp_path, key, cause):
    cert, good = self_signed(tmp_path)
    self_signed(tmp_path, "other")
    lock = ["openssl", "pkey", "-aes128", "-passout", "pass:secret", "-in", good]
    subprocess.run([*lock, "-out", tmp_path / "locked.key"], check=True)
    with pytest.raises(BadCertificate, match=cause):
        Certificate(TlsSettings.model_construct(cert=cert, key=tmp_path / key), tmp_path)
