"""tests/lab/test_mounts.py has the cases that need root."""

import os

from nodeyard.sdk import remove_tree


def test_a_tree_may_be_deeper_than_any_path_or_stack(tmp_path):
    here = os.open(tmp_path, os.O_RDONLY)
    for _ in range(3000):
        os.mkdir("deep", dir_fd=here)
        here, above = os.open("deep", os.O_RDONLY, dir_fd=here), here
        os.close(above)
    os.close(here)
    remove_tree(tmp_path / "deep")
    assert os.listdir(tmp_path) == []


def test_a_link_is_removed_and_not_followed_and_what_is_missing_is_no_error(tmp_path):
    (tmp_path / "kept").mkdir()
    (tmp_path / "kept/file").touch()
    (tmp_path / "link").symlink_to("kept")
    for name in ("link", "link", "no/parent"):
        remove_tree(tmp_path / name)
    assert [each.name for each in tmp_path.rglob("*")] == ["kept", "file"]
