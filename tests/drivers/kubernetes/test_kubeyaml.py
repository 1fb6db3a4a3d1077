"""Kubeconfigs with values that YAML 1.1 and 1.2 read differently."""

import json

import pytest

from nodeyard.sdk import Rejected
from nodeyard_kubernetes import kubeconfig

FILE = """\
current-context: {text}
contexts:
- name: "{text}"
  context: {{cluster: main, user: robot}}
clusters:
- name: main
  cluster:
    <<: {{server: "https://main.example.com"}}
    insecure-skip-tls-verify: no
    extensions:
    - name: client.authentication.k8s.io/exec
      extension: [0400, 0o17, 0b11, 1_000, 08, 1e3, 1.5, y, Off, "no", 1:30, 2024-01-01, =, ~]
users:
- name: robot
  user:
    token: {text}
    exec: {{command: login, args: [{text}]}}
"""


def choose(tmp_path, text, directive=""):
    (tmp_path / "config").write_text(directive + FILE.format(text=text))
    return kubeconfig.choose(tmp_path / "config", None)


@pytest.mark.parametrize("directive", ["", "%YAML 1.1\n---\n"])
@pytest.mark.parametrize(
    "text", ["0123", "0o17", "0b11", "1_000", "1:30", "1e3", "no", "true", "2024-01-01", "="]
)
def test_text_stays_as_written(tmp_path, text, directive):
    choice = choose(tmp_path, text, directive)
    assert (choice.context, choice.user.token, choice.user.plugin.args) == (text, text, [text])
    assert choice.cluster.insecure_skip_tls_verify is False


def test_a_plugin_gets_its_extension_as_from_kubectl(tmp_path):
    (entry,) = choose(tmp_path, "ci").cluster.extensions
    assert json.dumps(entry["extension"]) == (
        '[256, 15, 3, 1000, 8, 1000, 1.5, true, false, "no", "1:30", "2024-01-01", "=", null]'
    )


def test_an_unknown_version_of_yaml_is_refused(tmp_path):
    with pytest.raises(Rejected, match=r"is not valid YAML 1\.1 or 1\.2"):
        choose(tmp_path, "ci", "%YAML 1.3\n---\n")
