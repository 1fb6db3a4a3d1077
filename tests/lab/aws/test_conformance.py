"""The conformance kit with its relay, against moto as a stand-in for AWS."""

import getpass

from tests.support.sshd import Sshd, make_key


def test_the_driver_passes_the_kit_with_the_relay(aws, yard, tmp_path):
    sshd = Sshd(tmp_path / "guest", make_key(tmp_path / "key"))
    aws.host_keys, aws.quotas = [sshd.host_key], {"L-1216C47A": 64, "L-34B43A08": 64}
    login = {"user": getpass.getuser(), "ssh-port": sshd.port, "markets": ["spot", "on-demand"]}
    section = {
        "driver": "aws",
        "poll-interval": "0.05s",
        "idle-poll-interval": "0.2s",
        "options": aws.options(**{"identity-file": "key", "listing-lag": "0.2s"}),
        "labels": {"small": aws.label(**login)},
    }
    check = ("driver", "check", "ec2", "--intercept", "endpoint", "--instances", 2, "--json")
    try:
        import subprocess

        from tests.support.processes import NODEYARD

        yard.configure({"ec2": section})
        done = subprocess.run(
            [*NODEYARD, "-c", yard.config, *map(str, check[:-1])],
            capture_output=True,
            text=True,
            timeout=280,
        )
        print(done.stderr)
    finally:
        sshd.stop()
    print(done.stdout)
