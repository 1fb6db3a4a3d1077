"""RabbitMQ, which carries the calls between a service's processes."""

from openstack_lab.lab import ADDRESS, Lab
from openstack_lab.packages import unpacked
from openstack_lab.supervisor import Supervisor

_CONFIG = """\
listeners.tcp.1 = {address}:{port}
default_user = lab
default_pass = {password}
"""
_ONE_SCHEDULER_NO_SPINNING = "+S 1:1 +sbwt none +sbwtdcpu none +sbwtdio none"


def start(lab: Lab, supervisor: Supervisor) -> None:
    root = unpacked(lab)
    # Erlang's script names the place where the package would have been installed.
    script = (root / "usr/lib/erlang/bin/erl").read_text()
    lab.write("bin/erl", script.replace("=/usr/lib/erlang", f"={root}/usr/lib/erlang")).chmod(0o700)
    config = _CONFIG.format(
        address=ADDRESS, port=lab.ports["rabbitmq"], password=lab.passwords["service"]
    )
    unused = lab.ports["unused"]
    environment = {
        "RABBITMQ_NODENAME": "lab@localhost",
        "RABBITMQ_CONFIG_FILE": str(lab.write("etc/rabbitmq.conf", config)),
        "RABBITMQ_CONF_ENV_FILE": f"{lab.directory}/etc/none",
        "RABBITMQ_ADVANCED_CONFIG_FILE": f"{lab.directory}/etc/none.config",
        "RABBITMQ_ENABLED_PLUGINS_FILE": f"{lab.directory}/etc/rabbitmq.plugins",
        "RABBITMQ_LOGS": "-",
        "RABBITMQ_LOG_BASE": f"{lab.directory}/log",
        "RABBITMQ_MNESIA_BASE": f"{lab.directory}/data/rabbitmq",
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": f"-sname lab@localhost {_ONE_SCHEDULER_NO_SPINNING}",
        # No epmd and no clustering port, which would listen on every address.
        # Nothing binds the port that is named for them.
        "ERL_EPMD_PORT": str(unused),
        "ERL_AFLAGS": f"-start_epmd false -dist_listen false -erl_epmd_port {unused}",
    }
    (server,) = root.glob("usr/lib/rabbitmq/lib/*/sbin/rabbitmq-server")
    supervisor.start("rabbitmq", [str(server)], environment)
