"""Tells whether a container that waits may still start.

The kubelet retries every waiting container for ever, and gives the same reason for an outage as for
a mistake. So only the messages of known mistakes count as permanent. They are those of the kubelet,
containerd, CRI-O and Docker.
"""

import re

from nodeyard_kubernetes.api import Json

_PERMANENT_REASONS = {"ErrImageNeverPull", "InvalidImageName", "SignatureValidationFailed"}
# Each pattern has a space in it, so that no image's name can match.
_MISTAKES = (
    # The image is not there, or not for this host.
    r"failed to resolve .*: not found",
    r"(manifest|name) unknown",
    r"no match for platform|no matching manifest|no image found in ",
    # The registry is misnamed, is not trusted or refuses the login.
    r"no such host",
    r"x509: |HTTP response to HTTPS client",
    r"401 Unauthorized|403 Forbidden|pull access denied|(unauthorized|denied): ",
    # The pod's spec refers to something that is not there, or does not suit the image.
    r'(secret|configmap) "[^"]*" not found',
    r"couldn't find key",
    r"has runAsNonRoot|breaks non-root policy",
    r"no (users|groups) found|unable to find (user|group)",
    r"no command specified|executable file .*not found",
    r"cannot load seccomp profile|apparmor profile not found",
)
# The kubelet tries each login for a registry in turn, and reports all of their errors together.
_OUTAGES = (
    r"\b(408 Request|429 Too|50[0234] (Internal|Bad|Service|Gateway))",
    r"toomanyrequests: ",
    r"i/o timeout|deadline exceeded|connection (refused|reset)",
)


def is_permanent(waiting: Json) -> bool:
    """Say whether a container's `waiting` state will last until somebody corrects a mistake."""
    message = waiting.get("message", "")
    return waiting.get("reason") in _PERMANENT_REASONS or (
        any(re.search(each, message) for each in _MISTAKES)
        and not any(re.search(each, message) for each in _OUTAGES)
    )
