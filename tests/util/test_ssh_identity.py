"""Identity files as people really save them. OpenSSH's own ssh-keygen judges them."""

import pytest

from nodeyard.util import ssh_identity
from tests.support.installing import call
from tests.support.sshd import make_key


@pytest.fixture
def key(tmp_path, monkeypatch):
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    make_key(tmp_path / "key")
    return tmp_path / "key"


def rewritten(change):
    return lambda key: key.write_bytes(change(key.read_bytes()))


def certificate_in_its_place(key):
    call("ssh-keygen", "-s", key, "-I", "test", f"{key}.pub")
    key.with_name("key-cert.pub").replace(key)


MISTAKES = {
    "No such file": lambda key: key.unlink(),
    "Is a directory": lambda key: (key.unlink(), key.mkdir()),
    "chmod 600": lambda key: key.chmod(0o644),
    "has a passphrase": lambda key: call("ssh-keygen", "-p", "-a", "1", "-N", "locked", "-f", key),
    "is a public key": lambda key: key.with_suffix(".pub").replace(key),
    "is a certificate": certificate_in_its_place,
    "PuTTY": rewritten(lambda text: b"PuTTY-User-Key-File-3: ssh-ed25519\r\n"),
    "is not a private key": rewritten(lambda text: b""),
    "is damaged": rewritten(lambda text: text[:100] + text[180:]),
    "Windows line endings": rewritten(lambda text: text.replace(b"\n", b"\r\n")),
    "spaces around": rewritten(lambda text: text.replace(b"\n", b" \n")),
    "byte order mark": rewritten(lambda text: b"\xef\xbb\xbf" + text),
    "does not end in a newline": rewritten(bytes.rstrip),
}


def test_a_good_key_has_no_problem(key):
    assert ssh_identity.problem(key) is None


@pytest.mark.parametrize("cause", MISTAKES)
def test_the_cause_is_named_and_the_key_is_not_quoted(key, cause):
    secret = key.read_text().splitlines()[3]
    MISTAKES[cause](key)
    problem = ssh_identity.problem(key)
    assert cause in problem.removeprefix(f"the identity file {key} ")
    assert secret not in problem
