"""What each release stored must open whole. tests/fixtures/make_stores.py writes the files."""

import json
import shutil
import typing
from contextlib import closing

import pytest
from pydantic import TypeAdapter

from nodeyard.model import codec
from nodeyard.model.records import Record
from nodeyard.store import provenance
from nodeyard.store.exports import read_export
from nodeyard.store.sqlite import SQLiteStore
from tests.support import usage
from tests.support.processes import ROOT
from tests.support.simulation import provider

RELEASES = sorted(ROOT.glob("tests/fixtures/stores/*"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def exported(release):
    with (release / "export.jsonl").open("rb") as file:
        return read_export(file, release.name).records


def leaves(value, place=()):
    if value and isinstance(value, dict | list):
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(inner, (*place, step))
    else:
        yield place, repr(value)


def dropped(items):
    """Return the values that would be gone or different once their records are saved again."""
    stored = codec.decode(items.items())
    assert not stored.unreadable
    records = (each for kind in stored.records.values() for each in kind)
    again = {codec.key_of(each): json.loads(codec.encode(each)) for each in records}
    before = {key: json.loads(value) for key, value in items.items()}
    return set(leaves(before)) - set(leaves(again))


@each_release
def test_its_store_and_its_export_open_with_every_field(release, tmp_path):
    shutil.copy(release / "nodeyard.db", tmp_path)
    with closing(SQLiteStore(tmp_path / "nodeyard.db")) as store:
        items = dict(store.read())
    if stamp := items.pop(provenance.KEY, None):
        assert TypeAdapter(provenance.Stamp).validate_json(stamp).encode() == stamp
    assert items == exported(release)
    assert not dropped(items)


def test_a_dropped_field_would_be_seen():
    items = {"installation/a": '{"id": "a", "retired": 1}'}
    assert dropped(items) == {(("installation/a", "retired"), "1")}


def test_every_kind_of_record_is_in_some_fixture():
    stored = (codec.decode(exported(release).items()) for release in RELEASES)
    kinds = {kind for each in stored for kind in each.records}
    assert kinds == set(typing.get_args(Record))


@each_release
def test_the_engine_starts_on_it(release, simulate):
    items = exported(release)
    simulation = simulate({"sandbox": provider()}, start=False)
    simulation.store.items = dict(items)
    simulation.start()
    state = simulation.state
    assert not state.unreadable
    assert f"installation/{state.installation}" in items
    # A lease that ended long ago is forgotten at once.
    live = {key for key, value in items.items() if "closed_at" not in json.loads(value)}
    for kind, found in (("nodes", state.nodes), ("leases", state.leases)):
        assert {key for key in live if key.startswith(kind)} <= {f"{kind}/{n}" for n in found}


def test_the_usage_history_of_0_2_0_adds_up(simulate):
    """Its blocks are packed, so the tests above cannot see into them."""
    items = exported(ROOT / "tests/fixtures/stores/0.2.0")
    sim = simulate(start=False)
    kept = ("usage", "installation")
    sim.store.items = {key: value for key, value in items.items() if key.startswith(kept)}
    sim.start()
    for by, groups in (("token", {"runner": 3}), ("metadata.repo", {"(not kept)": 1, "app": 2})):
        found = usage.report(sim, by)
        assert {each.group[by]: each.leases for each in found.items} == groups
        assert (found.total.node_hours, found.total.cost, found.total.wait_p50) == (3.3, 1.65, 0.5)
