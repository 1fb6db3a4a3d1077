"""Keystone: users, tokens and the catalog."""

import base64
import secrets

from openstack_lab.config import Options, write_service_config
from openstack_lab.lab import REGION, Lab
from openstack_lab.programs import program, web_server
from openstack_lab.supervisor import Supervisor


def start(lab: Lab, supervisor: Supervisor) -> None:
    _configure(lab)
    bootstrap = program(
        lab,
        "keystone-manage",
        "bootstrap",
        f"--bootstrap-password={lab.passwords['admin']}",
        f"--bootstrap-region-id={REGION}",
        f"--bootstrap-public-url={lab.url('keystone')}/v3",
    )
    supervisor.set_up("keystone", program(lab, "keystone-manage", "db_sync"), bootstrap)
    command = web_server(
        lab, "keystone", module="keystone.server.wsgi", factory="initialize_public_application"
    )
    supervisor.start("keystone", command, {"OS_KEYSTONE_CONFIG_DIR": f"{lab.directory}/etc"})


def _configure(lab: Lab) -> None:
    repository = lab.folder("data/keys")
    for key in (repository / "0", repository / "1"):
        if not key.exists():
            key.write_bytes(base64.urlsafe_b64encode(secrets.token_bytes(32)))
    keys: Options = {"key_repository": repository}
    sections: dict[str, Options] = {
        "fernet_tokens": keys,
        "fernet_receipts": keys,
        "credential": keys,
        "token": {"expiration": lab.settings.token_seconds},
        "identity": {"password_hash_rounds": 4},
        "cache": {"enabled": True, "backend": "dogpile.cache.memory"},
    }
    write_service_config(lab, "keystone", sections)
