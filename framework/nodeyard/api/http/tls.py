"""The server's certificate."""

import ssl
from pathlib import Path

from nodeyard.config.settings import TlsSettings
from nodeyard.util import state_files


class BadCertificate(Exception):
    pass


class Certificate:
    def __init__(self, settings: TlsSettings, state_dir: Path) -> None:
        self._settings = settings
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.copy = state_dir / state_files.CERT_FILE
        """Local clients trust this copy, since the original may be renewed before a reload."""
        self.load()

    def load(self) -> None:
        """Load the files for new connections. If they are bad, the last good ones stay in use."""
        cert, key = self._settings.cert, self._settings.key

        def refuse_passphrase() -> str:
            raise BadCertificate(f"the key {key} has a passphrase; give one that has none")

        try:
            for path in (cert, key):
                path.open("rb").close()  # OpenSSL does not say which one is missing
            # A failed load can leave a context without a key, so try a spare context first.
            for context in (ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), self.context):
                context.load_cert_chain(cert, key, refuse_passphrase)
            state_files.keep_cert(self.copy, cert.read_bytes())
        except ssl.SSLError as error:
            if error.reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
                raise BadCertificate(f"{key} is not the key of the certificate {cert}") from None
            cause = error.reason or "they are not a certificate and a key in PEM form"
            raise BadCertificate(f"cannot use {cert} and {key} for TLS: {cause}") from None
        except OSError as error:
            raise BadCertificate(f"cannot use {error.filename}: {error.strerror}") from None
