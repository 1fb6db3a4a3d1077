import io
import json

import pytest

from nodeyard.store.base import StoreError
from nodeyard.store.exports import BadExport, import_into, read_export, write_export
from nodeyard.store.memory import MemoryStore
from nodeyard.store.provenance import Stamp
from nodeyard.util import limits
from nodeyard.util.files import replacing

ITEMS = {"installation/a": '{"id":"a"}', "leases/1": '{"é":"\u2028\\n"}', "nodes/1": "{damaged"}


def export():
    write_export(text := io.StringIO(), ITEMS.items())
    return text.getvalue()


def read(content):
    content = content.encode() if isinstance(content, str) else content
    return read_export(io.BufferedReader(io.BytesIO(content)), "FILE").records


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", " \n\n"])
def test_it_reads_back_however_it_was_saved(encoding, ending):
    assert read(export().replace("\n", ending).encode(encoding)) == ITEMS


def test_it_is_refused_wherever_it_is_cut():
    whole = export().rstrip()
    for length in range(len(whole)):
        with pytest.raises(BadExport, match=r"cut off|does not start like"):
            read(whole[:length])


def test_any_changed_byte_of_a_record_and_any_lost_or_added_line_is_found():
    whole = export().encode()
    first, *middle, last = lines = whole.splitlines(keepends=True)
    places = range(len(first), len(whole) - len(last))
    damaged = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in places]
    damaged += [whole.replace(line, line * times) for line in middle for times in (0, 2)]
    for content in (*damaged, whole + whole, b"".join(lines[1:])):
        with pytest.raises(BadExport):
            read(content)


@pytest.mark.parametrize("field", ["nodeyard_export", "format"])
def test_one_from_a_later_release_is_refused(field):
    header, rest = export().split("\n", 1)
    with pytest.raises(StoreError, match=r"99, and this release reads up to"):
        read(json.dumps(json.loads(header) | {field: 99}) + "\n" + rest)


@pytest.mark.parametrize("limit", ["EXPORT_LENGTH", "EXPORT_LINE_LENGTH"])
def test_limits(limit, monkeypatch):
    monkeypatch.setattr(limits, limit, 50)
    with pytest.raises(BadExport, match="the limit of"):
        read(export())


def test_only_an_empty_store_takes_an_import():
    content = read_export(io.BufferedReader(io.BytesIO(export().encode())), "FILE")
    store = MemoryStore()
    store.commit({"terms/t": "{}"})
    with pytest.raises(StoreError, match="already has records"):
        import_into(store, content, Stamp("", 0))
    assert store.items == {"terms/t": "{}"}


def test_a_failed_export_leaves_the_last_one_as_it_was(tmp_path):
    def failing():
        yield from ITEMS.items()
        raise StoreError

    (path := tmp_path / "backup").write_text("the last one")
    with pytest.raises(StoreError), replacing(path) as file:
        write_export(file, failing())
    assert [each.read_text() for each in tmp_path.iterdir()] == ["the last one"]
