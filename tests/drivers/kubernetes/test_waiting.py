"""Which waiting containers fail their pod. The messages have the forms that the runtimes use."""

import pytest

from nodeyard.sdk import Rejected, State
from nodeyard_kubernetes.health import pod_state

PULL = 'failed to pull and unpack image "r.example/denied/unauthorized:403": '
RESOLVE = f'{PULL}failed to resolve reference "r.example/denied/unauthorized:403": '
STATUS = f"{RESOLVE}unexpected status from HEAD request to https://r.example/v2/a/manifests/1: "
REQUEST = f'{RESOLVE}failed to do request: Head "https://r.example/v2/a/manifests/1": '
BACK_OFF = 'Back-off pulling image "r.example/a:1"'
CONFIG, CREATE = "CreateContainerConfigError", "CreateContainerError"


def state_of(reason, message, phase="Pending"):
    state = {"waiting": {"reason": reason, "message": message}}
    status = {"phase": phase, "initContainerStatuses": [{"name": "helper", "state": state}]}
    return pod_state({"metadata": {}, "spec": {}, "status": status}, lambda host: None)


@pytest.mark.parametrize(
    ("reason", "message"),
    [
        ("ErrImagePull", f"{STATUS}503 Service Unavailable"),
        ("ErrImagePull", f"{STATUS}429 Too Many Requests"),
        ("ErrImagePull", f"[{STATUS}401 Unauthorized, {STATUS}502 Bad Gateway]"),
        ("ErrImagePull", f"{REQUEST}dial tcp 192.0.2.1:443: connect: connection refused"),
        ("ErrImagePull", f"{REQUEST}dial tcp: lookup r.example: server misbehaving"),
        ("ErrImagePull", f"{REQUEST}net/http: TLS handshake timeout"),
        ("ErrImagePull", f"{PULL}failed to copy: unexpected EOF"),
        ("ErrImagePull", f"{PULL}parent snapshot sha256:1 does not exist: not found"),
        ("ErrImagePull", "pull QPS exceeded"),
        ("ImagePullBackOff", BACK_OFF),
        ("ImagePullBackOff", f"{BACK_OFF}: ErrImagePull: {STATUS}503 Service Unavailable"),
        ("RegistryUnavailable", "image pull failed for a because the registry is unavailable"),
        ("ImageInspectError", "rpc error: code = DeadlineExceeded"),
        (CONFIG, "failed to sync secret cache: timed out waiting for the condition"),
        (CONFIG, "services have not yet been read at least once, cannot construct envvars"),
        (CREATE, "context deadline exceeded"),
        (CREATE, 'failed to reserve container name "a": name "a" is reserved for "b"'),
        ("RunContainerError", "context deadline exceeded"),
        ("AReasonOfTheFuture", "anything"),
    ],
)
def test_a_pod_outlasts_what_may_pass_and_shows_the_cause(reason, message):
    state, error = state_of(reason, message)
    assert (state, str(error)) == (State.STARTING, f"{reason}: {message}")


@pytest.mark.parametrize(
    ("reason", "message"),
    [
        ("ErrImagePull", f"{RESOLVE}r.example/a:1: not found"),
        ("ImagePullBackOff", f"{BACK_OFF}: ErrImagePull: {RESOLVE}r.example/a:1: not found"),
        ("ErrImagePull", "reading manifest 1 in r.example/a: manifest unknown"),
        ("ErrImagePull", f"{PULL}no match for platform in manifest: not found"),
        ("ErrImagePull", f"{RESOLVE}pull access denied, repository does not exist"),
        ("ErrImagePull", f"{STATUS}401 Unauthorized"),
        ("ErrImagePull", f"{STATUS}403 Forbidden"),
        ("ErrImagePull", f"{REQUEST}dial tcp: lookup r.example: no such host"),
        ("ErrImagePull", f"{REQUEST}x509: certificate signed by unknown authority"),
        ("InvalidImageName", "invalid reference format"),
        (CONFIG, 'configmap "absent" not found'),
        (CONFIG, "couldn't find key a in Secret ci/b"),
        (CONFIG, "container has runAsNonRoot and image will run as root"),
        (CREATE, "failed to generate spec: no command specified"),
    ],
)
def test_a_mistake_fails_a_pod_with_the_cause_unless_it_runs_already(reason, message):
    state, error = state_of(reason, message)
    assert (state, type(error), str(error)) == (State.FAILED, Rejected, f"{reason}: {message}")
    assert state_of(reason, message, "Running")[0] is State.RUNNING
