"""The parts of SSH that need no server. tests/lab/test_ssh.py has the rest."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeyard.sdk import SSH, Connection
from nodeyard.sdk.ssh_process import Output

nasty = st.lists(st.sampled_from([b"\x01", b"\x01tok", b"\x01toke", b"\n", b" ", b"a"])).map(
    b"".join
)


@given(noise=nasty, own=nasty, cuts=st.lists(st.integers(0, 120)))
def test_a_commands_output_is_told_from_the_marks_however_it_is_cut_up(noise, own, cuts):
    stream = noise + b"\x01token 123\n" + own + b"\x01token 255\n" + b"a child goes on"
    output, edges = Output("token"), [0, *sorted(cuts), 10_000]
    assert b"".join(output.feed(stream[a:b]) for a, b in itertools.pairwise(edges)) == own
    assert (output.noise, output.marks) == (noise, ["123", "255"])


def test_output_is_not_held_back():
    output = Output("token")
    assert output.feed(b"\x01token 1\nPassword: ") == b"Password: "


@pytest.mark.parametrize(
    "link",
    [
        {"address": "-oProxyCommand=x"},
        {"address": "a b"},
        {"address": "a", "user": "$(x)"},
        {"address": "a", "host_keys": ("SHA256:abcdef",)},
        {"address": "a", "details": {"jump_address": "a;b"}},
    ],
)
def test_what_a_provider_says_cannot_become_an_option_or_a_command(link):
    with pytest.raises(ValueError, match=r"is not a|expected one OpenSSH public key"):
        SSH(Connection(type="ssh", **link))


@pytest.mark.parametrize("address", ["m1.example.com.", "192.0.2.1", "2001:db8::1", "fe80::1%eth0"])
def test_an_address_that_ssh_takes_is_taken(address):
    assert SSH(Connection(type="ssh", address=address)).connection.address == address


@pytest.mark.parametrize(
    ("address", "hint"),
    [
        ("m1:2222", "give the port separately"),
        ("[2001:db8::1]:22", "give the port separately"),
        ("[2001:db8::1]", "leave out the brackets"),
        ("ci@m1", "give the user separately"),
        ("2001:db8:::1", "an IP address$"),
        ("m1%h", "an IP address$"),
    ],
)
def test_a_mistaken_address_is_refused_with_the_remedy(address, hint):
    with pytest.raises(ValueError, match=hint):
        SSH(Connection(type="ssh", address=address))
