"""Command lines for OpenStack's programs, whose own scripts are in packages that we leave out."""

from openstack_lab.lab import ADDRESS, Lab

PYTHON = "/usr/bin/python3"
"""Debian's interpreter, which alone sees Debian's packages."""

# Starting is mostly importing, and with rarer garbage collection that takes less time.
_QUICK_IMPORTS = "import gc; gc.set_threshold(50_000)\n"
# Left alone, Nova and Cinder look for the machine's outward address on import.
_LAUNCHER = """\
import sys
from oslo_utils import netutils
netutils.get_my_ipv4 = lambda: "{address}"
from {module} import main
sys.exit(main())
"""
_WEB_SERVER = """\
import waitress
from {module} import {factory}
waitress.serve({factory}(), listen="{address}:{port}", threads=4)
"""


def program(lab: Lab, name: str, *arguments: str, module: str | None = None) -> list[str]:
    """Return the command for a program such as nova-manage, with its service's config file."""
    service, _, command = name.partition("-")
    script = lab.directory / "bin" / name
    module = module or f"{service}.cmd.{command}"
    text = _QUICK_IMPORTS + _LAUNCHER.format(address=ADDRESS, module=module)
    # An earlier process may be reading the script.
    if not script.exists() or script.read_text() != text:
        lab.write(f"bin/{name}", text)
    return [PYTHON, str(script), f"--config-file={lab.directory}/etc/{service}.conf", *arguments]


def web_server(lab: Lab, service: str, *, module: str, factory: str) -> list[str]:
    """Return the command for a service that comes as a WSGI application only."""
    port = lab.ports[service]
    text = _WEB_SERVER.format(module=module, factory=factory, address=ADDRESS, port=port)
    return [PYTHON, "-c", _QUICK_IMPORTS + text]
