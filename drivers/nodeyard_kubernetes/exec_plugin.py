"""Runs a kubeconfig's `exec` plugin, the program that supplies a cloud cluster's credentials."""

import json
import os
import re
import subprocess
from collections.abc import Iterator
from typing import Any

import pydantic
from pydantic.alias_generators import to_camel

from nodeyard.sdk import AuthFailed, Context
from nodeyard_kubernetes.kubeconfig import Plugin

_SENSITIVE = re.compile(r"secret|token|password|key", re.IGNORECASE)


class Issued(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(alias_generator=to_camel, hide_input_in_errors=True)

    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: pydantic.AwareDatetime | None = None


def run(plugin: Plugin, cluster: dict[str, Any], context: Context) -> Issued:
    for secret in _secrets(plugin):
        context.conceal(secret)
    spec = {"interactive": False} | ({"cluster": cluster} if plugin.provide_cluster_info else {})
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    env = {each.name: each.value for each in plugin.env}
    who = f"the kubeconfig's plugin {plugin.command}"
    try:
        done = subprocess.run(
            [plugin.command, *plugin.args],
            env=os.environ | env | {"KUBERNETES_EXEC_INFO": json.dumps(request)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=context.remaining(),
            start_new_session=True,  # so that it cannot prompt on the server's terminal
            check=False,
        )
    except (subprocess.TimeoutExpired, TimeoutError):
        raise AuthFailed(f"{who} did not end in time") from None
    except OSError as error:
        raise AuthFailed(f"{who} cannot be run: {error.strerror}") from None
    if done.returncode:
        stderr = done.stderr.decode(errors="replace").strip()[-500:]
        raise AuthFailed(f"{who} failed: {stderr or f'exit status {done.returncode}'}")
    try:
        issued = Issued.model_validate(json.loads(done.stdout)["status"])
    except (ValueError, KeyError, TypeError):
        issued = Issued()
    if not (issued.token or issued.client_certificate_data):
        raise AuthFailed(f"{who} printed no ExecCredential with a token or a certificate")
    return issued


def _secrets(plugin: Plugin) -> Iterator[str]:
    """Yield only the values that look secret. Hiding others would garble error messages."""
    yield from (each.value for each in plugin.env if _SENSITIVE.search(each.name))
    for argument, following in zip(plugin.args, [*plugin.args[1:], ""], strict=False):
        flag, equals, value = argument.partition("=")
        if flag.startswith("-") and _SENSITIVE.search(flag):
            yield value if equals else following
