"""What a node sends back is not trusted."""

import io
import os
import shutil
import stat
import subprocess
import tarfile
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from nodeyard.client import CommandFailed, file_copy
from nodeyard.client.copy_commands import Copier, Result
from nodeyard.client.file_selection import Selection

ALL = Selection((), gitignore=False)


class Sends:
    """A stand-in for the node's `tar`, which sends the given members."""

    def __init__(self, *members, status=0, complaint=b""):
        self._status, self._complaint = status, complaint
        self._archive = io.BytesIO()
        with tarfile.open(fileobj=self._archive, mode="w") as tar:
            for name, kind, content, *mode in members:
                info = tarfile.TarInfo(name)
                info.type, info.mode = kind, mode[0] if mode else 0o4755
                if kind == tarfile.REGTYPE:
                    info.size = len(content)
                else:
                    info.linkname = content
                tar.addfile(info, io.BytesIO(content.encode()))

    def run(self, script, path, stdout):
        stdout.write(self._archive.getvalue())
        return Result(self._status, self._complaint.decode().splitlines())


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
        file_copy.copy_out(Sends(*sent), source, str(tmp_path / "target"))
    assert list(tmp_path.rglob("escaped")) == []


def test_a_file_gets_the_name_that_was_asked_for_and_no_special_bits(tmp_path):
    file_copy.copy_out(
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
        file_copy.copy_out(Sends(("./r", FILE, "new")), "r", str(tmp_path / name))
    file_copy.copy_out(Sends(TOP, ("./a", FILE, "new"), ("./b", HARD, "./a")), "out", str(tmp_path))

    with open(reader) as pipe:
        assert pipe.read() == "new"
    assert (tmp_path / "private").stat().st_mode & 0o777 == 0o600
    assert [(tmp_path / name).read_text() for name in ("private", "big/a", "big/b")] == ["new"] * 3


def test_what_arrived_is_kept_when_tar_complains(tmp_path, caplog):
    members = (TOP, ("./report", FILE, "x"))
    changed = Sends(*members, status=1, complaint=b"tar: ./log: file changed as we read it\n")
    file_copy.copy_out(changed, "a", str(tmp_path))
    assert "file changed" in caplog.text

    denied = Sends(*members, status=2, complaint=b"tar: ./key: Cannot open: Permission denied\n")
    with pytest.raises(CommandFailed, match="Permission denied"):
        file_copy.copy_out(denied, "b", str(tmp_path))
    assert [(tmp_path / name / "report").read_text() for name in "ab"] == ["x", "x"]


def shell_in(directory):
    """A stand-in for a node: this machine's real `sh` and `tar`, in a directory."""

    def start(request):
        def communicate(chunks, stdout, stderr):
            how = {"cwd": directory, "input": b"".join(chunks), "capture_output": True}
            done = subprocess.run(request["command"], check=False, **how)
            stdout(done.stdout)
            stderr(done.stderr)
            return done.returncode

        return nullcontext(SimpleNamespace(communicate=communicate))

    return Copier(start, patience=0)


def mode_of(path):
    return stat.S_IMODE(path.lstat().st_mode)


@pytest.fixture(autouse=True)
def _usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def sides(tmp_path):
    for name in ("here", "node"):
        (tmp_path / name).mkdir()
    return tmp_path / "here", tmp_path / "node"


@pytest.mark.parametrize("way", ["in", "out"])
def test_modes_and_links_survive_a_copy_and_a_second_one(sides, way):
    here, node = sides
    source, copy = (side / "tree" for side in (sides if way == "in" else reversed(sides)))
    script = """
        mkdir -p tree/team tree/locked/inner; cd tree
        echo text > key; touch tool locked/inner/file; ln key team/same; ln -s ../key team/link
    """
    subprocess.run(["sh", "-ec", script], cwd=source.parent, check=True)
    modes = {"key": 0o600, "tool": 0o755, "team": 0o750, ".": 0o700}
    modes |= {"locked/inner/file": 0o444, "locked/inner": 0o500, "locked": 0o555}
    for name, mode in modes.items():
        (source / name).chmod(mode)

    for _ in range(2):
        if way == "in":
            file_copy.copy_in(shell_in(node), str(source), ".", ALL)
        else:
            file_copy.copy_out(shell_in(node), "tree", str(here))
        assert {name: mode_of(copy / name) for name in modes} == modes
        assert (copy / "key").samefile(copy / "team/same")
        assert os.readlink(copy / "team/link") == "../key"
        assert (copy / "team/link").read_text() == "text\n"


def test_copying_contents_leaves_the_mode_of_the_folder_that_receives_them(sides):
    here, node = sides
    (here / "file").touch()
    node.chmod(0o700)
    file_copy.copy_in(shell_in(node), f"{here}/.", ".", ALL)
    file_copy.copy_out(shell_in(node), ".", str(here))
    assert (mode_of(here), mode_of(node), os.listdir(node)) == (0o755, 0o700, ["file"])


def test_the_contents_of_a_private_directory_get_a_private_new_folder(sides):
    here, node = sides
    here.chmod(0o700)
    file_copy.copy_in(shell_in(node), f"{here}/.", "new/", ALL)
    file_copy.copy_out(shell_in(node), "new/.", f"{here}/back/")
    assert (mode_of(node / "new"), mode_of(here / "back")) == (0o700, 0o700)


@pytest.mark.parametrize("is_there", [False, True])
def test_what_is_private_is_so_before_its_first_byte_is_written(tmp_path, monkeypatch, is_there):
    if is_there:
        (tmp_path / "out").mkdir(0o755)
        (tmp_path / "out/key").touch(0o644)
        (tmp_path / "single").touch(0o644)
    seen = []

    def look(_, file):
        seen.append((mode_of(tmp_path / "out"), stat.S_IMODE(os.fstat(file.fileno()).st_mode)))

    monkeypatch.setattr(shutil, "copyfileobj", look)
    sent = Sends((".", FOLDER, "", 0o700), ("./key", FILE, "", 0o600))
    single = Sends(("./single", FILE, "", 0o600))
    file_copy.copy_out(sent, "out", str(tmp_path))
    file_copy.copy_out(single, "single", str(tmp_path))
    assert seen == [(0o700, 0o600)] * 2


def test_a_node_cannot_open_up_what_is_private_here_nor_pass_the_umask(tmp_path):
    (tmp_path / "out").mkdir(0o700)
    for name in ("file", "link"):
        (tmp_path / "out" / name).touch(0o600)
    folders = [(name, FOLDER, "", 0o6777) for name in (".", "./new")]
    files = [(name, FILE, "x", 0o666) for name in ("./file", "./first")]
    file_copy.copy_out(Sends(*folders, *files, ("./link", HARD, "./first")), "out", str(tmp_path))
    modes = [mode_of(tmp_path / "out" / name) for name in (".", "new", "file", "link")]
    assert modes == [0o700, 0o755, 0o600, 0o600]


def test_a_file_that_is_replaced_keeps_its_old_text_under_its_other_names(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "outside").write_text("mine")
    (tmp_path / "out/file").hardlink_to(tmp_path / "outside")
    file_copy.copy_out(Sends(TOP, ("./file", FILE, "new")), "out", str(tmp_path))
    assert [(tmp_path / name).read_text() for name in ("outside", "out/file")] == ["mine", "new"]


@pytest.mark.parametrize("original", ["./mine", "../secret", "./up/secret", "./stolen"])
def test_a_hard_link_leads_only_to_a_file_that_was_sent(tmp_path, original):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/up").symlink_to("..")
    for name in ("secret", "out/mine"):
        (tmp_path / name).touch()
    with pytest.raises(CommandFailed, match="could not copy"):
        file_copy.copy_out(Sends(TOP, ("./stolen", HARD, original)), "out", str(tmp_path))
    assert not (tmp_path / "out/stolen").exists()


def test_a_hard_link_to_a_symbolic_link_does_not_follow_it(tmp_path):
    (secret := tmp_path / "secret").touch()
    sent = Sends(TOP, ("./a", LINK, str(secret)), ("./b", HARD, "./a"))
    file_copy.copy_out(sent, "out", str(tmp_path))
    assert [(tmp_path / "out" / name).readlink() for name in "ab"] == [secret, secret]
    assert secret.stat().st_nlink == 1


def test_a_file_system_without_hard_links_gets_copies(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    file_copy.copy_out(Sends(TOP, ("./a", FILE, "x"), ("./b", HARD, "./a")), "out", str(tmp_path))
    assert (tmp_path / "out/b").read_text() == "x"


def test_a_tar_that_is_killed_after_a_harmless_complaint_is_a_failed_copy(tmp_path):
    node = Sends(status=137, complaint=b"tar: ./s: socket ignored")
    with pytest.raises(CommandFailed, match="exit status 137"):
        file_copy.copy_out(node, ".", str(tmp_path))
