"""Config files: what the services have in common, and the clients' clouds.yaml."""

from collections.abc import Mapping
from pathlib import Path

from openstack_lab.lab import ADDRESS, REGION, Lab

Options = dict[str, object]

_CLOUD = """\
  {cloud}:
    region_name: {region}
    auth:
      auth_url: {url}/v3
      username: {user}
      password: "{password}"
      project_name: {user}
      user_domain_id: default
      project_domain_id: default
"""


def write_ini(lab: Lab, path: str, sections: Mapping[str, Options]) -> Path:
    lines = []
    for section, options in sections.items():
        lines += [f"[{section}]\n", *(f"{key} = {value}\n" for key, value in options.items())]
    return lab.write(path, "".join(lines))


def write_service_config(lab: Lab, service: str, sections: Mapping[str, Options]) -> None:
    """Write a service's own sections along with those that every service needs."""
    data = lab.folder(f"data/{service}")
    broker = f"rabbit://lab:{lab.passwords['service']}@{ADDRESS}:{lab.ports['rabbitmq']}/"
    common: dict[str, Options] = {
        "DEFAULT": {
            **sections.get("DEFAULT", {}),
            "host": "control",
            "my_ip": ADDRESS,
            "state_path": data,
            "transport_url": broker,
            "control_exchange": service,
            "use_stderr": True,
        },
        "database": {"connection": database_url(lab, service)},
        "keystone_authtoken": token_checking(lab),
        "oslo_concurrency": {"lock_path": data},
        "oslo_messaging_notifications": {"driver": "noop"},
    }
    write_ini(lab, f"etc/{service}.conf", {**sections, **common})


def write_clouds(lab: Lab) -> Path:
    url = lab.url("keystone")
    clouds = (
        _CLOUD.format(cloud=cloud, region=REGION, url=url, user=user, password=lab.passwords[user])
        for cloud, user in (("lab-admin", "admin"), ("lab", "demo"))
    )
    return lab.write("clouds.yaml", "clouds:\n" + "".join(clouds))


def database_url(lab: Lab, database: str) -> str:
    server = f"{ADDRESS}:{lab.ports['mariadb']}"
    return f"mysql+pymysql://lab:{lab.passwords['service']}@{server}/{database}?charset=utf8"


def unscoped_login(lab: Lab) -> Options:
    return {
        "auth_type": "password",
        "auth_url": f"{lab.url('keystone')}/v3",
        "username": "service",
        "password": lab.passwords["service"],
        "user_domain_id": "default",
    }


def login(lab: Lab) -> Options:
    """How one service calls another."""
    scope = {"project_name": "service", "project_domain_id": "default", "region_name": REGION}
    return {**unscoped_login(lab), **scope}


def token_checking(lab: Lab) -> Options:
    return {
        **login(lab),
        "www_authenticate_uri": lab.url("keystone"),
        "interface": "public",
        "service_token_roles_required": True,
    }
