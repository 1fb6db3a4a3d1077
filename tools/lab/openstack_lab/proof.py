"""Build and delete one server, so that a successful `up` means a working cloud."""

import secrets

from openstack_lab.api import Api
from openstack_lab.contents import find_image
from openstack_lab.lab import Lab
from openstack_lab.supervisor import Supervisor


def build_a_server(lab: Lab, supervisor: Supervisor) -> None:
    admin = Api(lab, "admin")
    name = f"lab-check-{secrets.token_hex(4)}"
    image = find_image(admin)["id"]
    fields = {"name": name, "imageRef": image, "flavorRef": "f-tiny", "networks": "none"}

    def states() -> list[str]:
        servers = admin.listing("nova", "/v2.1/servers/detail", "servers", name=name)
        return [server["status"] for server in servers]

    def builds() -> bool:
        server = admin.call("nova", "POST", "/v2.1/servers", {"server": fields})["server"]
        supervisor.wait("a server to build", lambda: "BUILD" not in states(), log="nova-conductor")
        active = "ACTIVE" in states()
        admin.call("nova", "DELETE", f"/v2.1/servers/{server['id']}")
        supervisor.wait("a server's deletion", lambda: not states(), log="nova")
        return active

    # The first tries may come before the scheduler knows of the hosts.
    supervisor.wait("an active server", builds, log="nova-conductor", seconds=120)
