"""Sends one signed request to a webhook, in the form of the Standard Webhooks specification."""

import base64
import hmac
import http.client
import ssl
import urllib.error
import urllib.request
from functools import cache
from pathlib import Path

from nodeyard import __version__
from nodeyard.config.webhooks import WebhookSettings, signing_key

_TIMEOUT_SECONDS = 15.0
# These say that the receiver will never take this body.
_REFUSALS = (400, 413, 422)


class NotDelivered(Exception):
    def __init__(self, cause: str, *, is_final: bool = False) -> None:
        super().__init__(cause)
        self.is_final = is_final


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: object) -> None:
        return None


@cache
def _opener(ca: Path | None) -> urllib.request.OpenerDirector:
    https = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=ca))
    return urllib.request.build_opener(_NoRedirects, https)


def read_certificates_again() -> None:
    _opener.cache_clear()


def signature(secret: str, message_id: str, timestamp: int, body: bytes) -> str:
    signed = f"{message_id}.{timestamp}.".encode() + body
    return f"v1,{base64.b64encode(hmac.digest(signing_key(secret), signed, 'sha256')).decode()}"


def send(webhook: WebhookSettings, message_id: str, timestamp: int, body: bytes) -> None:
    """Blocks. The errors leave out the URL, which is often a secret itself."""
    secret = webhook.secret.get_secret_value()
    headers = {
        "Content-Type": "application/json",
        "User-Agent": f"nodeyard/{__version__}",
        "webhook-id": message_id,
        "webhook-timestamp": str(timestamp),
        "webhook-signature": signature(secret, message_id, timestamp, body),
    }
    request = urllib.request.Request(webhook.url.get_secret_value(), body, headers)
    try:
        _opener(webhook.ca).open(request, timeout=_TIMEOUT_SECONDS).close()
    except urllib.error.HTTPError as error:
        with error:
            cause = f"it answered with status {error.code}"
            raise NotDelivered(cause, is_final=error.code in _REFUSALS) from None
    except OSError as error:
        raise NotDelivered(str(getattr(error, "reason", None) or error)) from None
    except http.client.HTTPException:
        raise NotDelivered("its answer is not HTTP") from None
