"""Swift: objects, with one replica on one disk."""

from openstack_lab.config import Options, token_checking, write_ini
from openstack_lab.lab import ADDRESS, Lab
from openstack_lab.programs import PYTHON
from openstack_lab.supervisor import Supervisor

_STORES = ("account", "container", "object")
_FILTERS = "catch_errors gatekeeper listing_formats bulk authtoken keystoneauth copy slo dlo"

# Swift has no setting for the place of swift.conf, nor one that turns syslog off.
_SERVER = """\
import logging, sys
from swift.common import utils
utils.SWIFT_CONF_FILE = "etc/swift-hash.conf"
utils.ThreadSafeSysLogHandler = lambda *args, **kwargs: logging.NullHandler()
from swift.common.wsgi import run_wsgi
sys.exit(run_wsgi(sys.argv[1], "main", verbose=True))
"""
_RINGS = """\
from swift.common.ring import RingBuilder
for kind, port in {ports}.items():
    ring = RingBuilder(4, 1, 0)
    ring.add_dev(dict(region=1, zone=1, ip="{address}", port=port, device="disk", weight=1,
                      replication_ip="{address}", replication_port=port))
    ring.rebalance()
    ring.get_ring().save(f"etc/{{kind}}.ring.gz")
"""


def start(lab: Lab, supervisor: Supervisor) -> None:
    lab.folder("data/swift/disk")
    write_ini(lab, "etc/swift-hash.conf", {"swift-hash": {"swift_hash_path_suffix": "lab"}})
    ports = {kind: lab.ports[f"swift-{kind}"] for kind in _STORES}
    supervisor.set_up("swift", [PYTHON, "-c", _RINGS.format(ports=ports, address=ADDRESS)])
    servers = {f"swift-{kind}": _store(kind) for kind in _STORES} | {"swift": _proxy(lab)}
    for name, sections in servers.items():
        config = write_ini(lab, f"etc/{name}.conf", {"DEFAULT": _defaults(lab, name), **sections})
        supervisor.start(name, [PYTHON, "-c", _SERVER, str(config)])


def _defaults(lab: Lab, name: str) -> Options:
    return {
        "bind_ip": ADDRESS,
        "bind_port": lab.ports[name],
        "workers": 0,
        "user": lab.directory.owner(),
        "swift_dir": lab.directory / "etc",
        "devices": lab.directory / "data/swift",
        "mount_check": False,
        "fallocate_reserve": 0,
    }


def _store(kind: str) -> dict[str, Options]:
    return {"pipeline:main": {"pipeline": "server"}, "app:server": {"use": f"egg:swift#{kind}"}}


def _proxy(lab: Lab) -> dict[str, Options]:
    return {
        **{f"filter:{name}": {"use": f"egg:swift#{name}"} for name in _FILTERS.split()},
        "filter:authtoken": {
            "paste.filter_factory": "keystonemiddleware.auth_token:filter_factory",
            "delay_auth_decision": True,
            **token_checking(lab),
        },
        "filter:keystoneauth": {"use": "egg:swift#keystoneauth", "operator_roles": "admin,member"},
        "pipeline:main": {"pipeline": f"{_FILTERS} proxy-server"},
        "app:proxy-server": {"use": "egg:swift#proxy", "account_autocreate": True},
    }
