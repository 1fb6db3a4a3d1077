"""Finding and reading kubeconfigs, as kubectl does.

The `kubernetes` library's loader is not used. It quotes tokens in its errors, runs plugins with no
time-out, continues anonymously when one fails, and leaves private keys in temporary files.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

import pydantic
from pydantic import AfterValidator, Field, ValidationInfo
from ruamel.yaml.error import YAMLError

from nodeyard.sdk import Rejected
from nodeyard_kubernetes import kubeyaml

MOST_BYTES = 4 << 20
SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

T = TypeVar("T")


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    return Path(info.context, path) if info.context else path


def _program(command: str, info: ValidationInfo) -> str:
    return str(_beside_the_file(Path(command), info)) if "/" in command else command


_File = Annotated[Path, AfterValidator(_beside_the_file)]
_Extension = Annotated[dict[str, Any], AfterValidator(kubeyaml.typed)]


class _Section(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(
        frozen=True,
        alias_generator=lambda name: name.replace("_", "-"),
        validate_by_name=True,
        hide_input_in_errors=True,
    )

    @pydantic.model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if value not in (None, "")}


class Cluster(_Section):
    server: str = ""
    certificate_authority: _File | None = None
    certificate_authority_data: str | None = None
    insecure_skip_tls_verify: bool = False
    tls_server_name: str | None = None
    proxy_url: str | None = None
    extensions: list[_Extension] = Field(default_factory=list)


class Variable(_Section):
    name: str
    value: str = ""


class Plugin(_Section):
    """A program that prints a credential."""

    api_version: str = Field("client.authentication.k8s.io/v1", alias="apiVersion")
    command: Annotated[str, AfterValidator(_program)] = ""
    args: list[str] = Field(default_factory=list)
    env: list[Variable] = Field(default_factory=list)
    provide_cluster_info: bool = Field(False, alias="provideClusterInfo")


class User(_Section):
    token: str | None = None
    token_file: _File | None = Field(None, alias="tokenFile")
    client_certificate: _File | None = None
    client_certificate_data: str | None = None
    client_key: _File | None = None
    client_key_data: str | None = None
    username: str | None = None
    password: str | None = None
    plugin: Plugin | None = Field(None, alias="exec")
    auth_provider: dict[str, Any] | None = None
    impersonates: str | None = Field(None, alias="as")


class _Names(_Section):
    cluster: str = ""
    user: str | None = None


class _Entry(_Section):
    name: str = ""
    context: _Names = _Names()
    cluster: Cluster = Cluster()
    user: User = User()


class _Kubeconfig(_Section):
    current_context: str | None = None
    contexts: list[_Entry] = Field(default_factory=list)
    clusters: list[_Entry] = Field(default_factory=list)
    users: list[_Entry] = Field(default_factory=list)


@dataclass(frozen=True, repr=False, slots=True)
class Choice:
    """One context of a kubeconfig."""

    cluster: Cluster
    user: User
    context: str | None = None
    has_other_clusters: bool = False


def choose(path: Path | None, context: str | None) -> Choice:
    """Return the cluster and the user of `context`, or of the current one. Raises Rejected."""
    if paths := [path] if path else _default_paths():
        return _choose_from(paths, context)
    if not context and (host := os.environ.get("KUBERNETES_SERVICE_HOST")):
        port = os.environ.get("KUBERNETES_SERVICE_PORT", "443")
        server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
        cluster = Cluster(server=server, certificate_authority=SERVICE_ACCOUNT / "ca.crt")
        return Choice(cluster, User(token_file=SERVICE_ACCOUNT / "token"))
    raise Rejected("there is no kubeconfig at $KUBECONFIG or ~/.kube/config; set `kubeconfig`")


def read(path: Path) -> bytes:
    """Read a kubeconfig, or a file that a kubeconfig names, up to a size limit."""
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise Rejected(f"cannot read {path}: {error.strerror}") from None
    if len(content) > MOST_BYTES:
        raise Rejected(f"{path} is over the limit of {MOST_BYTES >> 20}MiB")
    return content


def _default_paths() -> list[Path]:
    if named := [Path(each) for each in os.environ.get("KUBECONFIG", "").split(os.pathsep) if each]:
        # If none exists, return them all to get an error, rather than use another cluster.
        return [path for path in named if path.exists()] or named
    path = Path(os.path.expanduser("~/.kube/config"))
    return [path] if path.exists() else []


def _choose_from(paths: Sequence[Path], context: str | None) -> Choice:
    files = [_parse(path) for path in paths]
    where = ", ".join(map(str, paths))
    # If several files define the same name, the first one wins.
    contexts = {each.name: each.context for file in files[::-1] for each in file.contexts}
    clusters = {each.name: each.cluster for file in files[::-1] for each in file.clusters}
    users = {each.name: each.user for file in files[::-1] for each in file.users}

    def find(kind: str, name: str, known: Mapping[str, T]) -> T:
        if name not in known:
            others = ", ".join(sorted(known)[:10]) or "none"
            raise Rejected(f"{where} has no {kind} {name!r}; it has {others}")
        return known[name]

    context = context or next((file.current_context for file in files if file.current_context), "")
    if not context:
        hint = "set the provider's `context`" if contexts else "is it a kubeconfig?"
        raise Rejected(f"{where} has no current-context; {hint}")
    names = find("context", context, contexts)
    cluster = find("cluster", names.cluster, clusters)
    if not cluster.server:
        raise Rejected(f"in {where}, the cluster {names.cluster!r} has no `server`")
    user = find("user", names.user, users) if names.user else User()
    return Choice(cluster, user, context, len(clusters) > 1)


def _parse(path: Path) -> _Kubeconfig:
    # Write our own messages, because the libraries' messages quote the file and its secrets.
    try:
        data = kubeyaml.load(read(path))
    # ruamel.yaml asserts that it knows the version in a %YAML directive.
    except (YAMLError, ValueError, RecursionError, AssertionError) as error:
        mark = getattr(error, "problem_mark", None)
        hint = "look for a tab, an open quote or a repeated key"
        place = f"on line {mark.line + 1}; {hint}" if mark else "1.1 or 1.2 in UTF-8"
        raise Rejected(f"{path} is not valid YAML {place}") from None
    try:
        return _Kubeconfig.model_validate(data, context=path.absolute().parent)
    except pydantic.ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"])) or "its top level"
        raise Rejected(f"{path} is not a kubeconfig: {place} has the wrong form") from None
