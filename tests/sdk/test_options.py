"""The option types that a driver's config can use."""

import gzip

import pytest
from pydantic import ValidationError

from nodeyard.sdk import Options, UserData

CRON = (
    "#cloud-config\nwrite_files:\n- path: /etc/cron.d/café\n  content: |\n    @reboot root true\n"
)


class Label(Options):
    user_data: UserData


def load(given, directory, secrets=None):
    context = {"directory": directory, "secrets": set() if secrets is None else secrets}
    return Label.model_validate({"user-data": given}, context=context)


def from_file(content, directory):
    (directory / "data").write_bytes(content)
    return load({"file": "data"}, directory).user_data.get_secret_value()


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(CRON.encode(), id="a last newline"),
        pytest.param(CRON.encode() + b"\n \n", id="blank last lines"),
        pytest.param(CRON.rstrip().encode(), id="no last newline"),
        pytest.param(CRON.replace("\n", "\r\n").encode(), id="CRLF"),
        pytest.param(CRON.encode("latin-1"), id="Latin-1"),
        pytest.param(gzip.compress(CRON.encode(), mtime=0), id="gzip"),
        pytest.param(b"", id="empty"),
    ],
)
def test_a_file_of_user_data_keeps_its_bytes(tmp_path, content):
    assert from_file(content, tmp_path) == content


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_user_data_with_a_byte_order_mark_becomes_plain_utf_8(tmp_path, encoding):
    assert from_file(f"\ufeff{CRON}".encode(encoding), tmp_path) == CRON.encode()


def test_user_data_in_the_config_keeps_its_last_newline(tmp_path):
    assert load(CRON, tmp_path).user_data.get_secret_value() == CRON.encode()


def test_user_data_is_concealed_but_any_change_to_it_shows(tmp_path):
    secrets = set()
    one, other = (load(text, tmp_path, secrets) for text in ("token=s3cret", "token=s3cret\n"))
    assert secrets == {"token=s3cret"}
    assert "s3cret" not in repr(one) + one.model_dump_json()
    assert one.model_dump_json() != other.model_dump_json()


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"file": "missing"}, "cannot read .*missing: No such file"),
        ({"file": "huge"}, "huge is over 1 ?MiB"),
        ({"packages": ["git"]}, "expected text, or {file: PATH}"),
    ],
)
def test_user_data_that_cannot_be_read_is_refused_with_the_cause(tmp_path, given, cause):
    (tmp_path / "huge").write_bytes(bytes(2**20 + 1))
    with pytest.raises(ValidationError, match=cause):
        load(given, tmp_path)
