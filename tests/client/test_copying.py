"""What a node sends back is not trusted."""

import io
import os
import tarfile

import pytest

from nodeyard.client import CommandFailed, copying


class Sends:
    """A stand-in for the node's `tar`, which sends the given members."""

    def __init__(self, *members, status=0, complaint=b""):
        self._status, self._complaint = status, complaint
        self._archive = io.BytesIO()
        with tarfile.open(fileobj=self._archive, mode="w") as tar:
            for name, kind, content in members:
                info = tarfile.TarInfo(name)
                info.type, info.mode = kind, 0o4755
                if kind == tarfile.REGTYPE:
                    info.size = len(content)
                else:
                    info.linkname = content
                tar.addfile(info, io.BytesIO(content.encode()))

    def __call__(self, argv):
        return self

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def communicate(self, chunks, stdout, stderr):
        stdout(self._archive.getvalue())
        stderr(self._complaint)
        return self._status


FILE, LINK, HARD, FOLDER = tarfile.REGTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.DIRTYPE


TOP = (".", FOLDER, "")


@pytest.mark.parametrize("source", ["out", "."])
@pytest.mark.parametrize(
    "members",
    [
        [TOP, ("./a/../../../escaped", FILE, "x")],
        [TOP, ("{outside}/escaped", FILE, "x")],
        [TOP, ("./link", LINK, "{outside}"), ("./link/escaped", FILE, "x")],
        [TOP, ("./link", LINK, "{outside}/escaped"), ("./link", FILE, "x")],
        [(".", LINK, "{outside}"), ("./escaped", FILE, "x")],
        [TOP, ("./escaped", HARD, "{outside}/secret")],
    ],
)
def test_nothing_outside_the_target_is_written_or_read(tmp_path, source, members):
    (tmp_path / "secret").write_text("mine")
    (tmp_path / "target").mkdir()
    sent = [
        (name.format(outside=tmp_path), kind, text.format(outside=tmp_path))
        for name, kind, text in members
    ]
    with pytest.raises(CommandFailed, match=f"could not copy {source} from the node"):
        copying.copy_out(Sends(*sent), source, str(tmp_path / "target"))
    assert list(tmp_path.rglob("escaped")) == []


def test_a_file_gets_the_name_that_was_asked_for_and_no_special_bits(tmp_path):
    copying.copy_out(
        Sends(("./.profile", FILE, "x"), ("./more", FILE, "y")), "result", str(tmp_path)
    )
    assert [(file.name, file.stat().st_mode & 0o7100) for file in tmp_path.iterdir()] == [
        ("result", 0o100)
    ]


def test_a_target_that_is_there_is_written_into_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "private").touch(0o600)
    (tmp_path / "big").mkdir()
    (tmp_path / "out").symlink_to("big")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)

    for name in ("pipe", "private"):
        copying.copy_out(Sends(("./r", FILE, "new")), "r", str(tmp_path / name))
    copying.copy_out(Sends(TOP, ("./a", FILE, "new"), ("./b", HARD, "./a")), "out", str(tmp_path))

    with open(reader) as pipe:
        assert pipe.read() == "new"
    assert (tmp_path / "private").stat().st_mode & 0o777 == 0o600
    assert [(tmp_path / name).read_text() for name in ("private", "big/a", "big/b")] == ["new"] * 3


def test_what_arrived_is_kept_when_tar_complains(tmp_path, caplog):
    members = (TOP, ("./report", FILE, "x"))
    changed = Sends(*members, status=1, complaint=b"tar: ./log: file changed as we read it\n")
    copying.copy_out(changed, "a", str(tmp_path))
    assert "file changed" in caplog.text

    denied = Sends(*members, status=2, complaint=b"tar: ./key: Cannot open: Permission denied\n")
    with pytest.raises(CommandFailed, match="Permission denied"):
        copying.copy_out(denied, "b", str(tmp_path))
    assert [(tmp_path / name / "report").read_text() for name in "ab"] == ["x", "x"]
