"""Nodepool files as they really are, and the command that imports them."""

import copy
import json

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from nodeyard.cli.main import app
from nodeyard.config.errors import ConfigError
from nodeyard.config.nodepool.scalars import resolve
from nodeyard.config.plugins import PluginError
from tests.support.nodepool import SITE, cloud, find_driver, imported, pods

ORIGINAL = yaml.safe_load(SITE.read_text())
AWKWARD = [
    *["", " ", "a b", "no", "010", "1e3", "22.10", "~", "<<", "x-a", "- a", "a: b", "a #b", "'"],
    *["${", "$${A}", "a\n", "\na", " a\nb", "a\n\n", "a\n\tb \n", "a\r\nb", "a\n\u00a0b: \u00a0c"],
    *["\x00", "\x1b[2J", "\u202e", "\x85", "\u2028", "\ufeff", "\u201ca\u201d", "é", "k" * 300],
]
TEXT = st.sampled_from(AWKWARD) | st.text(st.characters(codec="utf-8", exclude_characters="\ufffd"))
JUNK = st.recursive(
    st.none()
    | st.booleans()
    | st.sampled_from([0, -1, 1, 0.5, 1e-9, 10**14, 10**30, "\ud800", "base", "debian", "small"])
    | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=3,
)
quick = settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])


def places(value, way=()):
    if isinstance(value, dict | list):
        for step, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield (*way, step)
            yield from places(child, (*way, step))


def at(value, way):
    for step in way:
        value = value[step]
    return value


def run(*arguments):
    words = ["config", "import-nodepool", *map(str, arguments)]
    return CliRunner().invoke(app, words, catch_exceptions=False)


@quick
@given(st.lists(st.tuples(st.sampled_from(list(places(ORIGINAL))), JUNK), min_size=4, max_size=20))
def test_a_mangled_file_gives_a_valid_config(tmp_path, changes):
    file = json.loads(json.dumps(ORIGINAL))
    for way, junk in sorted(changes, key=lambda change: -len(change[0])):
        at(file, way[:-1])[way[-1]] = copy.deepcopy(junk)
    result = imported(tmp_path, yaml.safe_dump(file))
    assert list(result.config.providers) == list(result.data["providers"])
    assert result.yaml.replace("\n", "").replace("\t", "").isprintable()


@quick
@given(st.dictionaries(TEXT, TEXT, min_size=1))
def test_text_reads_back_as_it_was(tmp_path, texts):
    result = imported(tmp_path, yaml.safe_dump(pods({"annotations": texts})))
    assert result.label["metadata"]["annotations"] == texts


def test_each_awkward_text_reads_back_and_stays_out_of_the_terminal(tmp_path):
    texts = {text: text for text in AWKWARD}
    result = imported(tmp_path, pods({"annotations": texts}))
    assert result.label["metadata"]["annotations"] == texts
    assert result.yaml.isascii()


@settings(max_examples=300)
@given(
    st.sampled_from(
        ["yes", "Off", "oN", "y", "NULL", "0440", "08", "1:30", "1e3", "1.0e+3", "0x1F"]
    )
    | st.from_regex(r"[-+]?[0-9.][0-9_.]{0,4}", fullmatch=True)
)
def test_unquoted_values_mean_what_they_mean_to_pyyaml(spelling):
    theirs = yaml.safe_load(f"key: {spelling}")["key"]
    assert (resolve(spelling), type(resolve(spelling))) == (theirs, type(theirs))


def test_an_unknown_key_is_named_wherever_it_is(tmp_path):
    file = json.loads(json.dumps(ORIGINAL))
    del file["providers"][3], file["labels"][2], file["zookeeper-servers"]
    mappings = [file, *(at(file, way) for way in places(file))]
    mappings = [each for each in mappings if isinstance(each, dict)]
    for number, mapping in enumerate(mappings):
        mapping[f"odd_{number}_"] = "1"
    result = imported(tmp_path, file)
    told = result.yaml + " ".join(note.path for note in result.notes)
    assert [number for number in range(len(mappings)) if f"odd_{number}_" not in told] == []


def test_the_last_of_a_repeated_key_counts(tmp_path):
    text = SITE.read_text().replace("    rate: 0.1\n", "    rate: &gap 0.1\n    rate: 0.5\n")
    result = imported(tmp_path, text)
    assert result.data["providers"]["west"]["rate"] == "2/s"
    assert [note.line for note in result.notes if "the last counts" in note.cause] == [33]


def test_of_several_merges_the_one_counts_that_does_in_nodepool(tmp_path):
    merges = "    <<: {rate: 0.1}\n    <<: [{rate: 0.5}, {rate: 0.25}]\n"
    text = SITE.read_text().replace("    rate: 0.1\n", merges)
    assert yaml.safe_load(text)["providers"][0]["rate"] == 0.5
    assert imported(tmp_path, text).data["providers"]["west"]["rate"] == "2/s"


def test_a_variable_is_named_and_not_needed(tmp_path):
    result = imported(tmp_path, SITE.read_text().replace("acme", "%(NODEPOOL_CLOUD)"))
    assert result.data["providers"]["west"]["options"]["cloud"] == "NODEPOOL_CLOUD"
    assert [note.line for note in result.notes if "${NODEPOOL_CLOUD}" in note.cause] == [31]


def test_a_number_where_text_belongs_keeps_its_spelling(tmp_path):
    result = imported(tmp_path, SITE.read_text().replace("bookworm", "22.10"))
    assert "DIB_RELEASE=22.10 " in result.data["images"]["debian"]["build"]
    assert "Nodepool read another value" in result.about("release")


def test_no_note_quotes_a_secret(tmp_path):
    label = {"userdata": "hunter2" * 9000, "instance-properties": {"token": "hunter2" * 99}}
    file = cloud(label, provider={"password": "hunter2", "api-key:hunter2": 1, "rate": "hunter2"})
    result = imported(tmp_path, file)
    assert all(map(result.about, ["userdata", "properties", "password", "api-key", "rate"]))
    assert "hunter2" not in repr(result.notes) + result.yaml


def test_a_driver_that_lacks_its_extra_costs_only_its_providers(tmp_path):
    def find(name):
        if name == "openstack":
            raise PluginError("install the extra")
        return find_driver(name)

    result = imported(tmp_path, SITE.read_text(), find)
    assert list(result.data["providers"]) == ["cluster", "lab"]
    assert result.about("providers[west]") == "left out: install the extra, and import again"


def test_labels_that_providers_share_are_written_once(tmp_path):
    (provider,) = cloud({"userdata": "echo hello\n" * 30})["providers"]
    result = imported(tmp_path, {"providers": [provider, provider | {"name": "q"}]})
    assert result.yaml.count("echo hello") == 30
    assert result.data["providers"]["q"]["labels"] == result.provider["labels"]


def test_a_file_that_inherits_too_much_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("nodeyard.config.nodepool.values._MOST_READS", 100)
    with pytest.raises(ConfigError, match="with inherited values"):
        imported(tmp_path, SITE.read_text())


def test_a_result_that_would_be_too_large_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("nodeyard.util.limits.CONFIG_DEPTH", 10)
    with pytest.raises(ConfigError, match="gives a config that cannot be used: nesting"):
        imported(tmp_path, pods({"volume-mounts": [{"name": "v", "mountPath": "/v", "x": [1]}]}))


def test_the_command_prints_the_config_and_groups_its_notes():
    done = run(SITE)
    assert done.exit_code == 0
    assert list(yaml.safe_load(done.stdout)["providers"]) == ["west", "cluster", "lab"]
    (line,) = [line for line in done.stderr.splitlines() if "console-log" in line]
    assert line.startswith(f"nodeyard: {SITE}:58: providers[west].pools[main].labels[*].console")
    answer = json.loads(run(SITE, "--json").stdout)
    assert answer["yaml"] == done.stdout
    cause = "left out: Nodeyard has a `store` of its own"
    assert answer["notes"][0] == {"line": 3, "path": "zookeeper-servers", "cause": cause}


def test_a_file_with_nothing_to_import_is_no_failure_and_cannot_steer_a_terminal(tmp_path):
    (tmp_path / "file").write_text('"\\e[2J\\nkey": 1\nlabels:\n')
    done = run(tmp_path / "file")
    assert (done.exit_code, yaml.safe_load(done.stdout)) == (0, {"providers": {}})
    assert ":1: \\x1b[2J\\nkey: left out" in done.stderr


@pytest.mark.parametrize("text", [None, "", "- a", "a: [", "a: &a [*a]", "[" * 100])
def test_a_file_that_cannot_be_read_is_bad_input(tmp_path, text):
    if text is not None:
        (tmp_path / "file").write_text(text)
    done = run(tmp_path / "file")
    assert (done.exit_code, done.stdout) == (2, "")
    assert done.stderr.startswith(f"nodeyard: {tmp_path / 'file'}")
