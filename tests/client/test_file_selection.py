import io
import os
import subprocess
import tarfile

import pytest

from nodeyard.client import CommandFailed
from nodeyard.client.file_selection import Selection, matches
from nodeyard.client.tar_creation import archive, list_entries


def make(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)
    return root


def sent(root, exclude=(), gitignore=False):
    entries = list_entries(root, ".", Selection(exclude, gitignore=gitignore))
    return {member.name[2:] for member, _ in entries if member.isreg()}


@pytest.mark.parametrize(
    ("pattern", "path", "expected"),
    [
        ("*.xml", "a.xml", True),
        ("*.xml", "sub/a.xml", False),
        ("*.xml", ".a.xml", False),
        (".*", ".a.xml", True),
        ("**/*.xml", "a.xml", True),
        ("**/*.xml", "x/y/a.xml", True),
        ("**/*.xml", ".git/a.xml", False),
        ("x/**/y/?", "x/1/y/2/y/3", True),
        ("/".join(["**"] * 40 + ["z"]), "/".join("a" * 40), False),
    ],
)
def test_patterns_match_as_in_a_shell(pattern, path, expected):
    assert matches(pattern.split("/"), path.split("/"), hidden=False) is expected


def test_a_pattern_may_start_with_the_path_of_the_copied_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (root := tmp_path / "app" / "src").mkdir(parents=True)
    for name in ("secret", "kept"):
        (root / name).touch()
    assert sent(root, ["app/src/secret", "other/src/kept", "app/src"]) == {"kept"}


@pytest.mark.parametrize(
    ("pattern", "left_out"),
    [
        ("*.log", {"a.log", "src/.b.log"}),
        ("build", {"build/x", "src/build"}),
        ("build/", {"build/x"}),
        ("/build", {"build/x"}),
        ("./build", {"build/x"}),
        ("src/*.log", {"src/.b.log"}),
    ],
)
def test_what_is_excluded_follows_the_rules_of_gitignore(tmp_path, pattern, left_out):
    names = {"a.log", "src/.b.log", "build/x", "src/build", "kept"}
    assert sent(make(tmp_path, *names), [pattern]) == names - left_out


def test_what_git_ignores_is_left_out_also_in_a_nested_repository(tmp_path):
    make(tmp_path, "new", "a.o", "tracked.o", "out/x", "sub/b.o", "lib/c.o", "lib/d.tmp")
    (tmp_path / ".gitignore").write_text("*.o\nout/\n")
    (tmp_path / "lib/.gitignore").write_text("*.tmp\n")
    for step in (["init", "-q"], ["add", "-f", "tracked.o"], ["-C", "lib", "init", "-q"]):
        subprocess.run(["git", *step], cwd=tmp_path, check=True)
    found = sent(tmp_path, [".git*"], gitignore=True)
    assert found == {"new", "tracked.o", "lib/c.o"}
    assert sent(tmp_path / "sub", gitignore=True) == set()


def test_outside_a_repository_nothing_is_sent_in_the_belief_that_it_was_left_out(tmp_path):
    with pytest.raises(CommandFailed, match=r"git cannot say .* not a git repository"):
        sent(make(tmp_path, ".gitignore", "secret"), gitignore=True)


def test_the_archive_has_long_names_links_and_files_of_any_size(tmp_path):
    make(tmp_path, "d/" + "n" * 200)
    (tmp_path / "large").write_bytes(content := os.urandom(700_001))
    (tmp_path / "second").hardlink_to(tmp_path / "large")
    (tmp_path / "link").symlink_to("large")
    entries = list_entries(tmp_path, "top", Selection((), gitignore=False))
    with tarfile.open(fileobj=io.BytesIO(b"".join(archive(entries)))) as tar:
        assert tar.extractfile("top/large").read() == content
        assert tar.extractfile(f"top/d/{'n' * 200}").read() == b"d/" + b"n" * 200
        assert tar.getmember("top/second").islnk()
        assert tar.getmember("top/link").linkname == "large"
