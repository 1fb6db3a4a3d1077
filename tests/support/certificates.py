"""Self-signed certificates, from openssl."""

import subprocess

_MAKE = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /O=test"


def self_signed(folder, name="server", names="IP:127.0.0.1"):
    """Return the paths of the certificate and its key."""
    cert, key = folder / f"{name}.pem", folder / f"{name}.key"
    options = ["-addext", f"subjectAltName={names}", "-out", cert, "-keyout", key]
    subprocess.run([*_MAKE.split(), *options], check=True, capture_output=True)
    return cert, key
