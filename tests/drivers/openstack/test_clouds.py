"""Reading clouds.yaml and the files beside it."""

import json

import pytest

from nodeyard.sdk import (
    Rejected,
)
from nodeyard_openstack import clouds
from nodeyard_openstack.options import OpenStackOptions

CLOUDS = """\
clouds:
  mine:
    auth:
      auth_url: http://127.0.0.1:1/v3
      username: ci
      password: {password}
    regions: [east, west]
"""


def read_region(path, **options):
    concealed = []
    given = OpenStackOptions(**{"cloud": "mine", "clouds_file": path} | options)
    return clouds.read_region(given, concealed.append), concealed


@pytest.mark.parametrize(("region", "chosen"), [(None, "east"), ("west", "west")])
def test_the_region_is_chosen_and_the_passwords_are_concealed(tmp_path, region, chosen):
    (tmp_path / "clouds.yaml").write_text(
        CLOUDS.format(password=123456), "utf-8-sig", newline="\r\n"
    )
    found, concealed = read_region(tmp_path / "clouds.yaml", region=region)
    assert (found.get_region_name(), concealed) == (chosen, ["123456"])

    secure = {"clouds": {"mine": {"auth": {"password": "from-secure"}}}}
    (tmp_path / "secure.yaml").write_text(json.dumps(secure))
    assert read_region(tmp_path / "clouds.yaml")[1] == ["from-secure"]


def test_json_files_and_a_profile_beside_the_clouds_file_are_read(tmp_path):
    files = {
        "clouds.json": {"clouds": {"mine": {"profile": "ours", "auth": {"username": "ci"}}}},
        "secure.json": {"clouds": {"mine": {"auth": {"password": "from-secure"}}}},
        "clouds-public.json": {
            "public-clouds": {"ours": {"auth": {"auth_url": "http://127.0.0.1:1/v3"}}}
        },
    }
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content, indent="\t"))
    found, concealed = read_region(tmp_path / "clouds.json")
    assert (found.auth["auth_url"], concealed) == ("http://127.0.0.1:1/v3", ["from-secure"])

    (tmp_path / "clouds.json").write_text("{\n,}")
    with pytest.raises(Rejected, match="not valid JSON at line 2"):
        read_region(tmp_path / "clouds.json")


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (CLOUDS.format(password="*hunter2").encode(), {}, "not valid YAML at line 6"),
        (CLOUDS.format(password="!hunter2 x").encode(), {}, "not valid YAML at line 6"),
        (CLOUDS.format(password="hunter2").encode("utf-16"), {}, "save it as UTF-8"),
        (CLOUDS.format(password="hunter2").encode(), {"region": "north"}, "north is not a valid"),
        (CLOUDS.format(password="hunter2").encode(), {"cloud": "yours"}, "yours was not found"),
        (b"- a list", {}, "cannot use the cloud mine"),
        (b"#" * 2**20 + b"\n", {}, "limit of 1 MiB"),
        (None, {}, "No such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_clouds_file_is_named_and_not_quoted(tmp_path, caplog, content, options, cause):
    if content:
        (tmp_path / "clouds.yaml").write_bytes(content)
    with pytest.raises(Rejected, match=cause) as caught:
        read_region(tmp_path / "clouds.yaml", **options)
    assert "hunter2" not in str(caught.value) + caplog.text
