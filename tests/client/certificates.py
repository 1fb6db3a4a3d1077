"""Certificates from the openssl program, and a server that uses them."""

import json
import subprocess


def issue(path, name="IP:127.0.0.1", signer=None):
    """Write `path` and its key beside it. With no signer, it is an authority that signs itself."""
    command = ["openssl", "req", "-x509", "-nodes", "-days", "1", "-subj", f"/CN={path.stem}"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-out", path, "-keyout", path.with_suffix(".key")]
    command += ["-addext", f"subjectAltName={name}"]
    if signer:
        command += ["-CA", signer, "-CAkey", signer.with_suffix(".key")]
        command += ["-addext", "basicConstraints=CA:FALSE"]
    subprocess.run(command, check=True, capture_output=True)
    return path


def secure(yard, name="IP:127.0.0.1"):
    """Give a configured yard a chain from a private authority, and return the authority's file."""
    authority = issue(yard.directory / "authority.pem")
    cert = issue(yard.directory / "server.pem", name, authority)
    cert.write_text(cert.read_text() + authority.read_text())
    tls = {"tls": {"cert": "server.pem", "key": "server.key"}}
    yard.config.write_text(json.dumps(json.loads(yard.config.read_text()) | tls))
    return authority
