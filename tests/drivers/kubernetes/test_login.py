"""Reading kubeconfigs and logging in, against a stand-in for the API server."""

import base64
import json
import os
import ssl
import tempfile
from datetime import UTC, datetime

import pytest

from nodeyard.sdk import AuthFailed, Rejected
from nodeyard.testing import VirtualClock
from nodeyard_kubernetes import kubeconfig
from tests.lab.kubernetes.stand_in import TOKEN, StandIn, refusal
from tests.support.installing import call

CLEAN = f"""\
apiVersion: v1
kind: Config
preferences: {{}}
current-context: ci
contexts:
- name: ci
  context: {{cluster: main, user: robot}}
- name: 2024
  context: {{cluster: other, user: robot}}
clusters:
- name: main
  cluster:
    server: https://main.example.com
- name: other
  cluster:
    server: https://other.example.com
users:
- name: robot
  user:
    exec: null
    token: {TOKEN}
"""


@pytest.fixture
def server(tmp_path):
    with StandIn(tmp_path) as stand_in:
        yield stand_in


def header_sent(server, provider):
    provider.listing()
    return server.requests[-1].headers["Authorization"]


def plugin(directory, script):
    (directory / "plugin").write_text(f"#!/bin/sh\n{script}\n")
    (directory / "plugin").chmod(0o755)
    return {"exec": {"command": "./plugin", "args": ["--client-secret=hush-hush"], "env": None}}


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"---\n{CLEAN}---\n".encode(),
    ],
    ids=["clean", "windows", "powershell", "markers"],
)
def test_a_kubeconfig_reads_the_same_however_it_was_saved(tmp_path, saved):
    (path := tmp_path / "config").write_bytes(saved)
    choice = kubeconfig.choose(path, None)
    assert (choice.cluster.server, choice.user.token) == ("https://main.example.com", TOKEN)
    assert kubeconfig.choose(path, "2024").cluster.server == "https://other.example.com"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "has no current-context; is it a kubeconfig?"),
        (TOKEN, "its top level has the wrong form"),
        (CLEAN.replace("token: ", 'token: "'), "is not valid YAML on line 22"),
        (f"{CLEAN}    token: {TOKEN}\n", "is not valid YAML on line 22"),
        (CLEAN.replace(TOKEN, f"[{TOKEN}]"), "users.0.user.token has the wrong form"),
        (CLEAN.replace("current-context: ci", ""), "set the provider's `context`"),
        (CLEAN.replace("context: ci", "context: cj"), "has no context 'cj'; it has 2024, ci"),
        (CLEAN.replace("name: robot", "name: person"), "has no user 'robot'; it has person"),
        (CLEAN.replace("server: https://main", "serve: https://main"), "has no `server`"),
        (CLEAN + "#" * (4 << 20), "is over the limit of 4MiB"),
    ],
    ids=range(10),
)
def test_a_bad_kubeconfig_is_refused_with_its_cause_and_not_its_secrets(tmp_path, text, cause):
    (path := tmp_path / "config").write_text(text)
    with pytest.raises(Rejected) as refused:
        kubeconfig.choose(path, None)
    assert cause in str(refused.value)
    assert TOKEN not in str(refused.value)


@pytest.mark.parametrize(
    ("user", "cluster", "cause"),
    [
        ({"token": f"{TOKEN}\nmore"}, {}, "holds a line break"),
        ({"token": TOKEN, "as": "someone"}, {}, "impersonates"),
        ({"auth-provider": {"name": "oidc"}}, {}, "use an `exec` plugin"),
        ({"tokenFile": "absent"}, {}, "absent: No such file"),
        ({"client-key-data": "DATA+OMITTED"}, {}, "not a pair in PEM form"),
        ({}, {"certificate-authority-data": "<paste>"}, "is not base64"),
        ({}, {"certificate-authority-data": "REDACTED"}, "not in PEM form"),
        ({}, {"server": f"https://me:{TOKEN}@127.0.0.1"}, "not of the form https://HOST:PORT"),
        ({}, {"server": "https://[::1"}, "not of the form https://HOST:PORT"),
    ],
)
def test_an_unusable_login_is_refused_before_any_request(server, user, cluster, cause):
    server.write_kubeconfig(user, **cluster)
    with pytest.raises(Rejected, match=cause) as refused:
        server.provider().listing()
    assert TOKEN not in str(refused.value)
    assert server.requests == []


def test_of_several_files_the_first_to_name_a_thing_wins(tmp_path, monkeypatch):
    (tmp_path / "a").write_text(
        "current-context: 2024\nusers: [{name: robot, user: {token: first}}]"
    )
    (tmp_path / "b").write_text(CLEAN)
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(str(tmp_path / name) for name in "xab"))
    choice = kubeconfig.choose(None, None)
    assert (choice.cluster.server, choice.user.token) == ("https://other.example.com", "first")


def test_a_running_server_keeps_to_its_context_and_warns_of_the_next_start(server):
    clock, text = VirtualClock(), CLEAN.replace("https://main.example.com", server.url)
    text = text.replace("https://other.example.com", f"{server.url}/other")
    server.kubeconfig.write_text(text)
    provider = server.provider(clock=clock)
    provider.listing()
    server.kubeconfig.write_text(text.replace("current-context: ci", "current-context: 2024"))
    clock.sleep(61)
    provider.listing()
    assert {each.path.split("/")[1] for each in server.requests} == {"api"}
    (alarm,) = provider.driver.alarms()
    assert "set `context: ci`" in alarm


def test_a_new_token_is_read_each_minute_and_after_a_refusal(server, tmp_path):
    clock, file = VirtualClock(), tmp_path / "token"
    server.write_kubeconfig({"tokenFile": "token"})
    provider = server.provider(clock=clock)
    file.write_text("first\r\n", "utf-8-sig")
    assert header_sent(server, provider) == "Bearer first"
    file.write_text("second")
    assert header_sent(server, provider) == "Bearer first"
    clock.sleep(61)
    assert header_sent(server, provider) == "Bearer second"

    file.write_text("third")
    server.answers = [refusal(401, "Unauthorized", "Unauthorized")]
    with pytest.raises(AuthFailed):
        provider.listing()
    assert header_sent(server, provider) == "Bearer third"
    assert provider.concealed == {"first", "second", "third"}


def test_a_plugin_runs_again_only_when_its_token_is_about_to_expire(server, tmp_path):
    clock = VirtualClock()
    expiry = datetime.fromtimestamp(clock.time() + 900, UTC).isoformat()
    answer = json.dumps({"status": {"token": "run-%s", "expirationTimestamp": expiry}})
    script = f"""echo "$KUBERNETES_EXEC_INFO" >>"$0.runs"; printf '{answer}' $(wc -l <"$0.runs")"""
    server.write_kubeconfig(plugin(tmp_path, script))
    provider = server.provider(clock=clock)
    for wait, token in ((0, "run-1"), (600, "run-1"), (250, "run-2")):
        clock.sleep(wait)
        assert header_sent(server, provider) == f"Bearer {token}"
    assert provider.concealed == {"run-1", "run-2", "hush-hush"}
    told = json.loads((tmp_path / "plugin.runs").read_text().splitlines()[0])
    assert (told["kind"], told["spec"]) == ("ExecCredential", {"interactive": False})


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo your session has expired >&2; exit 1", "failed: your session has expired"),
        (f"echo {TOKEN}", "printed no ExecCredential"),
        ("exec sleep 99", "did not end in time"),
    ],
)
def test_a_plugin_that_fails_is_no_reason_to_go_on_as_nobody(server, tmp_path, script, cause):
    server.write_kubeconfig(plugin(tmp_path, script))
    provider = server.provider()
    provider.context.call_timeout = 0.1 if "sleep" in script else 60
    with pytest.raises(AuthFailed, match=cause) as refused:
        provider.listing()
    assert TOKEN not in str(refused.value)
    assert server.requests == []


def test_a_client_certificate_logs_in_and_its_key_is_left_in_no_file(tmp_path, monkeypatch):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    call(
        *("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=a"),
        *("-addext", "subjectAltName=DNS:api.invalid", "-keyout", key, "-out", certificate),
    )
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    tls.load_cert_chain(certificate, key)
    tls.verify_mode = ssl.CERT_REQUIRED
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    data = base64.b64encode(key.read_bytes()).decode()
    user = {"client-certificate": "certificate", "client-key-data": data}
    with StandIn(tmp_path, tls) as server:
        server.write_kubeconfig(user, **{"tls-server-name": "api.invalid"})
        with pytest.raises(AuthFailed, match="is not trusted"):
            server.provider().listing()
        server.write_kubeconfig(user, **{"insecure-skip-tls-verify": True})
        with pytest.warns(match="Unverified HTTPS"):
            server.provider().listing()
        server.write_kubeconfig(
            user, **{"tls-server-name": "api.invalid", "certificate-authority": "certificate"}
        )
        provider = server.provider()
        provider.listing()
    assert provider.concealed == {data, key.read_text()}
    assert list(temporary.iterdir()) == []


def test_a_named_proxy_is_used_and_the_environments_is_not_for_loopback(server, monkeypatch):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "")
    assert header_sent(server, server.provider()) == f"Bearer {TOKEN}"

    proxy = server.url.replace("//", "//me:hush@")
    server.write_kubeconfig({}, server="http://127.0.0.1:1", **{"proxy-url": proxy})
    provider = server.provider()
    provider.listing()
    assert server.requests[-1].headers["Proxy-Authorization"] == "Basic bWU6aHVzaA=="
    assert provider.concealed == {"hush"}
