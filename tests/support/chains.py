"""Certificate chains that Python may judge differently from kubectl and etcdctl, which use Go.

None of the authorities states its key usage, which Python 3.13 demands by default and Go does not.
"""

import ssl
import subprocess
from contextlib import contextmanager
from unittest import mock

import urllib3

from tests.support.certificates import issue

_MAKE = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"

# Whether Go accepts the server when it is given only this certificate to trust.
TRUSTED = {"root": True, "intermediate": True, "leaf": True, "sibling": False, "stranger": False}


def _sign(path, signer, subject, is_authority):
    options = ["-subj", subject, "-out", path, "-keyout", path.with_suffix(".key")]
    options += ["-CA", signer, "-CAkey", signer.with_suffix(".key")]
    options += ["-addext", f"basicConstraints=critical,CA:{str(is_authority).upper()}"]
    subprocess.run([*_MAKE.split(), *options], check=True, capture_output=True)
    return path


class Chain:
    """A root, an intermediate authority and a leaf, with two authorities that are not in it."""

    def __init__(self, folder):
        self.root, self.stranger = issue(folder / "root.pem"), issue(folder / "stranger.pem")
        self.intermediate, self.sibling = (
            _sign(folder / f"{name}.pem", self.root, f"/O={name}", is_authority=True)
            for name in ("intermediate", "sibling")
        )
        self.leaf = issue(folder / "leaf.pem", "IP:127.0.0.1,DNS:api.invalid", self.intermediate)
        self.key = self.leaf.with_suffix(".key")
        self.served = folder / "served.pem"
        self.served.write_text(self.leaf.read_text() + self.intermediate.read_text())

    def named_only_by_subject(self, name):
        """Return a leaf with no alternative names, which Go refuses."""
        path = self.leaf.with_name("by-subject.pem")
        return _sign(path, self.intermediate, f"/CN={name}", is_authority=False)


def server_tls(certificate, key):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    return tls


@contextmanager
def defaults_of(version):
    """Give default contexts the verify flags that they have in Python "3.11" or "3.13"."""
    newer = ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN

    def patch(module, name):
        make = getattr(module, name)

        def changed(*arguments, **keywords):
            context = make(*arguments, **keywords)
            context.verify_flags &= ~newer
            context.verify_flags |= newer if version == "3.13" else 0
            return context

        return mock.patch.object(module, name, changed)

    with patch(ssl, "create_default_context"), patch(urllib3.connection, "create_urllib3_context"):
        yield
