from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from requests.adapters import HTTPAdapter

from nodeyard.testing import configs
from nodeyard.testing.conformance.harness import Harness
from tests.support.openstack import provider


class Wire(list):
    """The driver's requests, each with its time-out. `before` and `after` are called round each."""

    before = after = staticmethod(lambda request: None)

    def lines(self):
        return [f"{request.method} {urlsplit(request.url).path}" for request, _ in self]


@pytest.fixture
def harness_for(openstack_lab, project, tmp_path):
    with ExitStack() as harnesses:

        def make(label=None, options=None, **settings):
            section = provider(openstack_lab, {"small": label or {}}, options, **settings)
            config = configs.load({"providers": {"p": section}}, tmp_path, {})
            return harnesses.enter_context(Harness(config, "p"))

        yield make


@pytest.fixture
def wire(monkeypatch):
    seen, send = Wire(), HTTPAdapter.send

    def spy(adapter, request, **how):
        if "nodeyard" not in request.headers["User-Agent"]:
            return send(adapter, request, **how)
        seen.append((request, how["timeout"]))
        seen.before(request)
        reply = send(adapter, request, **how)
        _ = reply.content  # frees the connection, even if `after` raises
        seen.after(request)
        return reply

    monkeypatch.setattr(HTTPAdapter, "send", spy)
    return seen
