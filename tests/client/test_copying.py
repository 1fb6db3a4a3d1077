"""What a node sends back is not trusted."""

import io
import tarfile

import pytest

from nodeyard.client import CommandFailed, copying


class Sends:
    """A stand-in for the node's `tar`, which sends the given members."""

    def __init__(self, *members):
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
        return 0


FILE, LINK, HARD, FOLDER = tarfile.REGTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.DIRTYPE


@pytest.mark.parametrize("source", ["out", "."])
@pytest.mark.parametrize(
    "members",
    [
        [("./out/../../escaped", FILE, "x")],
        [("{outside}/escaped", FILE, "x")],
        [("./out/link", LINK, "{outside}"), ("./out/link/escaped", FILE, "x")],
        [("./out", LINK, "{outside}"), ("./out/escaped", FILE, "x")],
        [("./out/escaped", HARD, "{outside}/secret")],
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


def test_only_what_was_asked_for_is_taken(tmp_path):
    with pytest.raises(CommandFailed):
        copying.copy_out(Sends(("./.profile", FILE, "x")), "result", str(tmp_path))
    assert list(tmp_path.iterdir()) == []


def test_a_file_replaces_a_link_and_loses_its_special_bits(tmp_path):
    (tmp_path / "secret").write_text("mine")
    members = [("./out", FOLDER, ""), ("./out/a", LINK, "../secret"), ("./out/a", FILE, "new")]
    copying.copy_out(Sends(*members, ("./out/b", HARD, "./out/a")), "out", str(tmp_path))
    assert [(tmp_path / name).read_text() for name in ("secret", "out/a", "out/b")] == [
        "mine",
        "new",
        "new",
    ]
    assert (tmp_path / "out/a").stat().st_mode & 0o7100 == 0o100
