"""`nodeyard image`, against a real server on the fake driver."""

import gzip
import hashlib
import os
import struct

import pytest

from nodeyard.util import disk_formats
from nodeyard_fake import FakeCloud
from tests.support.images import QCOW2
from tests.support.processes import eventually, is_running


def serving(yard, **image):
    def section(directory):
        options = {"directory": directory, "segment-size": "64KiB"}
        return {
            "driver": "fake",
            "idle-poll-interval": "0.2s",
            "options": options,
            "labels": {"small": {"image": "os"}},
        }

    images = {"os": {"providers": ["east", "west"]} | image}
    return yard.configure({"east": section("east"), "west": section("west")}, images=images).start()


def checksums(yard, cloud):
    return [each.checksum for each in FakeCloud(directory=yard.directory / cloud).things("image")]


def test_versions_are_added_listed_and_rolled_back(yard, tmp_path):
    serving(yard)
    (tmp_path / "disk é.qcow2").write_bytes(content := QCOW2 + os.urandom(300_000))
    done = yard.cli("image", "add", "os", "disk é.qcow2", cwd=tmp_path)
    assert (done.stdout, "nodeyard: west: ready" in done.stderr) == (
        "Version 1 of os is ready.\n",
        True,
    )
    assert (
        checksums(yard, "east") == checksums(yard, "west") == [hashlib.sha256(content).hexdigest()]
    )

    yard.json("image", "add", "os", tmp_path / "disk é.qcow2")
    yard.cli("image", "delete", "os", 2)
    assert yard.client.acquire("small").nodes[0].image == "os:1"
    assert (
        "last good version on east, west" in yard.cli("image", "delete", "os", 1, status=1).stderr
    )
    rows = [
        line.split() for line in yard.cli("image", "list", "--state", "ready").stdout.splitlines()
    ]
    assert [(row[1], *row[4:7]) for row in rows[1:]] == [
        ("1", name, "ready", "yes") for name in ("east", "west")
    ]


def test_a_server_that_cannot_see_the_file_is_sent_it(yard, tmp_path, monkeypatch):
    client, sent = serving(yard).client, []
    (tmp_path / "disk").write_bytes(content := QCOW2 + os.urandom(9 << 20))
    monkeypatch.setattr("os.path.abspath", lambda path: "/elsewhere")
    version = client.add_image("os", tmp_path / "disk", on_progress=sent.append)
    monkeypatch.undo()
    assert (client.get_image("os", version.version, wait=60).state, sent[-1]) == (
        "ready",
        len(content),
    )
    assert checksums(yard, "west") == [hashlib.sha256(content).hexdigest()]

    repeats = [
        yard.http.put("/v1/images/os/versions?key=k", content=QCOW2).json() for _ in range(2)
    ]
    assert [each["version"] for each in repeats] == [2, 2]
    eventually(lambda: not list(yard.state_dir.glob("images/*/")))


def test_a_bad_file_is_refused_before_any_upload(yard, tmp_path):
    serving(yard)
    (tmp_path / "raw").write_bytes(bytes(4096))
    assert (
        "but the image's format is qcow2"
        in yard.cli("image", "add", "os", tmp_path / "raw", status=2).stderr
    )
    assert "No such file" in yard.cli("image", "add", "os", tmp_path / "none", status=2).stderr
    assert (
        yard.http.put("/v1/images/os/versions", content=b"").json()["detail"] == "the file is empty"
    )
    assert yard.http.post("/v1/images/os/versions", json={"path": str(tmp_path)}).status_code == 422
    assert (list(yard.client.images()), checksums(yard, "east")) == ([], [])
    assert (list(yard.state_dir.glob("images/*")), (tmp_path / "raw").exists()) == ([], True)


def test_a_build_is_added_or_says_why_not_and_ends_with_the_server(yard):
    serving(yard, build=". ./recipe")
    recipe, pid = yard.directory / "recipe", yard.directory / "pid"
    (yard.directory / "base").write_bytes(QCOW2)
    recipe.write_text('cp base "$NODEYARD_OUTPUT"')
    assert yard.json("image", "build", "os")["state"] == "ready"

    recipe.write_text("echo 'no mirror'; exit 7")
    assert "ends with: no mirror" in yard.cli("image", "build", "os", status=1).stderr

    recipe.write_text("sleep 600 & echo $! > pid; wait")
    yard.cli("image", "build", "os", "--no-wait")
    child = int(eventually(lambda: pid.exists() and pid.read_text().strip()))
    yard.kill()
    eventually(lambda: not is_running(child))


@pytest.mark.parametrize(
    ("content", "stated", "cause"),
    [
        (QCOW2, "qcow2", None),
        (bytes(1024), "raw", None),
        (bytes(0x8001) + b"CD001", "iso", None),
        (bytes(0x8001) + b"CD001", "raw", None),
        (bytes(1024) + b"conectix".ljust(512, b"\0"), "vhd", None),
        (b"", "raw", "is empty"),
        (QCOW2, "raw", "is qcow2, but the image's format is raw"),
        (b"KDMV" + bytes(512), "qcow2", "is vmdk"),
        (b"<html>Not found</html>", "qcow2", "has no known format's header"),
        (gzip.compress(QCOW2, mtime=0), "raw", "is a gzip archive"),
        (QCOW2[:20], "qcow2", "is cut off"),
        (QCOW2[:8] + struct.pack(">QI", 200, 9) + bytes(500), "qcow2", "needs a backing file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_format_is_told_from_the_content(tmp_path, content, stated, cause):
    (tmp_path / "disk").write_bytes(content)
    if cause is None:
        assert disk_formats.check_file(tmp_path / "disk", stated).st_size == len(content)
    else:
        with pytest.raises(disk_formats.BadImage, match=cause):
            disk_formats.check_file(tmp_path / "disk", stated)


def test_a_start_removes_only_our_own_folders(yard):
    folders = [yard.state_dir / "images" / name for name in ("ubuntu", "build-abc-1")]
    for folder in folders:
        folder.mkdir(parents=True)
    serving(yard)
    assert [folder.exists() for folder in folders] == [True, False]
    assert "did you mean 'os'?" in yard.cli("image", "list", "oss", status=1).stderr
    yard.kill()
    assert "has no version" in yard.cli("run", "small", "--", "true", status=125).stderr


def test_a_build_that_is_called_off_gets_time_to_clean_up(yard):
    client = serving(yard, build="sh builder && true").client
    (yard.directory / "builder").write_text(
        "trap 'sleep 0.5; touch cleaned; exit 1' TERM; touch began; while :; do sleep 0.1; done"
    )
    version = client.build_image("os").version
    eventually((yard.directory / "began").exists)
    client.delete_image("os", version)
    eventually(lambda: not list(client.images()))
    assert (yard.directory / "cleaned").exists()
