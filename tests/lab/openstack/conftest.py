from urllib.parse import urlsplit

import pytest
from requests.adapters import HTTPAdapter


class Wire(list):
    """The driver's requests, each with its time-out. `before` and `after` are called round each."""

    before = after = staticmethod(lambda request: None)

    def lines(self):
        return [f"{request.method} {urlsplit(request.url).path}" for request, _ in self]


@pytest.fixture
def wire(monkeypatch):
    seen, send = Wire(), HTTPAdapter.send

    def spy(adapter, request, **how):
        if "nodeyard" not in request.headers["User-Agent"]:
            return send(adapter, request, **how)
        seen.append((request, how["timeout"]))
        seen.before(request)
        reply = send(adapter, request, **how)
        seen.after(request)
        return reply

    monkeypatch.setattr(HTTPAdapter, "send", spy)
    return seen
