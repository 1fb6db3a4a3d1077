"""Certificates from openssl, and a server that uses them."""

import json
import subprocess

_MAKE = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"


def issue(path, names="IP:127.0.0.1", signer=None):
    """Write `path` and its key beside it. With no signer, it is an authority that signs itself."""
    options = ["-subj", f"/O={path.stem}", "-addext", f"subjectAltName={names}"]
    options += ["-out", path, "-keyout", path.with_suffix(".key")]
    if signer:
        options += ["-CA", signer, "-CAkey", signer.with_suffix(".key")]
        options += ["-addext", "basicConstraints=CA:FALSE"]
    subprocess.run([*_MAKE.split(), *options], check=True, capture_output=True)
    return path


def self_signed(folder, name="server", names="IP:127.0.0.1"):
    """Return the paths of the certificate and its key."""
    cert = issue(folder / f"{name}.pem", names)
    return cert, cert.with_suffix(".key")


def secure(yard, names="IP:127.0.0.1"):
    """Give a configured yard a chain from a private authority, and return the authority's file."""
    authority = issue(yard.directory / "authority.pem")
    cert = issue(yard.directory / "server.pem", names, authority)
    cert.write_text(cert.read_text() + authority.read_text())
    tls = {"tls": {"cert": "server.pem", "key": "server.key"}}
    yard.config.write_text(json.dumps(json.loads(yard.config.read_text()) | tls))
    return authority
