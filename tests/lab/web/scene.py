"""A server on fake clouds with some of everything. Run as a module, it draws docs/using/web.png."""

import tempfile
from contextlib import closing
from pathlib import Path

from nodeyard.client import Client
from nodeyard_fake import FakeCloud
from tests.lab.web.browser import chromium, sign_in_link
from tests.support.processes import ROOT, Yard, eventually

_SMALL, _LARGE = {"cores": 2, "memory": "4GiB"}, {"cores": 8, "memory": "32GiB"}
_HOSTS = {
    f"metal-{number + 1}": {
        "zone": "lab",
        "rack": f"r{number // 2 + 1}",
        "capacity": {"cores": 16, "memory": "64GiB"},
    }
    for number in range(6)
}
PROVIDERS = {
    "cloud-east": {
        "priority": 10,
        "delete-timeout": "1s",
        "options": {
            "directory": "east",
            "delete-time": "1h",
            "quota": {"instances": 60, "cores": 160, "memory": "640GiB"},
            "foreign": {"instances": 11, "cores": 44, "memory": "128GiB"},
        },
        "labels": {"small": _SMALL, "large": _LARGE},
    },
    "cloud-west": {
        "priority": 20,
        "limits": {"instances": 24},
        "options": {
            "directory": "west",
            "quota": {"instances": 40, "cores": 96, "memory": "256GiB"},
            "foreign": {"instances": 6, "cores": 24, "memory": "96GiB"},
        },
        "labels": {"worker": _SMALL | {"joins": True}, "builder": _SMALL | {"image": "debian"}},
    },
    "lab": {
        "priority": 30,
        "limits": {"instances": 24, "cores": 96, "memory": "384GiB"},
        "options": {"directory": "lab", "hosts": _HOSTS},
        "labels": {"db": _LARGE, "web": _SMALL},
    },
}
SECTIONS = {
    "labels": {"builder": {"min-ready": 4}},
    "tenants": {
        "ci": {"limits": {"instances": 32, "cores": 128}, "best-priority": 50},
        "research": {"limits": {"instances": 12, "cores": 64}},
    },
    "clusters": {"builds": {"manager": "cloud-west", "label": "worker", "min-size": 5}},
    "images": {"debian": {"providers": ["cloud-west"], "format": "raw"}},
}
STACK = {
    "name": "shop",
    "nodes": {"db": {"label": "db", "count": 3}, "web": {"label": "web", "count": 6}},
    "groups": {
        "db-apart": {"type": "diversity", "level": "rack", "members": ["db"]},
        "web-apart": {"type": "diversity", "level": "host", "members": ["web"]},
    },
}


def stage(yard):
    fake = {"driver": "fake", "idle-poll-interval": "0.2s"}
    providers = {name: fake | section for name, section in PROVIDERS.items()}
    client = yard.configure(providers, **SECTIONS).start().client

    disk = yard.directory / "debian.raw"
    disk.write_bytes(b"boots" * 500_000)
    client.add_image("debian", disk)
    client.apply_stack(STACK)

    # The cloud takes an hour to delete these, so they stay as leaks.
    gone = client.acquire({"large": 2})
    client.release(gone.id)
    for node in gone.nodes:
        client.forget_node(node.id)
    eventually(lambda: next(client.providers()).leaks == 2)

    with (
        Client(yard.url, yard.new_token("runner", tenant="ci")) as ci,
        Client(yard.url, yard.new_token("notebooks", tenant="research")) as research,
    ):
        research.acquire({"large": 4}, ttl="8h")
        for number, wanted in enumerate([{"large": 3}, {"small": 9}, {"small": 6}]):
            lease = ci.acquire(wanted, ttl="2h", metadata={"pipeline": str(4810 + number)})
        ci.hold_node(lease.nodes[0].id, reason="the linker crashed here", ttl="8h")
        ci.create_lease({"large": 3}, priority=50)
        ci.create_lease({"large": 3})

    eventually(lambda: client.get_cluster("builds").workers == 5)
    eventually(lambda: client.get_stack("shop").state == "ready")
    eventually(lambda: len(list(client.nodes(states=["ready"]))) == 4)
    west = FakeCloud(directory=yard.directory / "west")
    west.plant("workload", parent=west.things("host")[0].id)

    eventually(lambda: client.status().alarms)
    return yard


def main():
    with (
        tempfile.TemporaryDirectory() as directory,
        closing(Yard(Path(directory))) as yard,
        chromium() as browser,
    ):
        page = browser.new_page(viewport={"width": 1360, "height": 835})
        page.goto(sign_in_link(stage(yard)))
        page.get_by_role("heading", name="Providers").wait_for()
        page.screenshot(path=ROOT / "docs/using/web.png")


if __name__ == "__main__":
    main()
