"""A config as people really save it, and as they get it wrong."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nodeyard.config.document import Document, state_dir_of
from nodeyard.config.errors import ConfigError
from nodeyard.config.loading import load_config
from nodeyard.config.summary import summarise
from tests.support.docs import example_files

CLEAN = """\
# A café's config
state-dir: state
labels:
  small: {min-ready: 2}
providers:
  sandbox:
    driver: fake
    priority: 100
    limits: {instances: 100, memory: 512GiB}
    options: {directory: cloud, boot-time: 90s}
    labels:
      small: {cores: 1, memory: 1GiB}
"""
MERGED = """\
x-size: &size {cores: 9, memory: 1GiB}
x-one: &one {cores: 1}
x-base: &base
  driver: fake
  priority: 5
  limits: {instances: 100, memory: 512GiB}
state-dir: state
labels: {small: {min-ready: 2}}
providers:
  sandbox:
    priority: 100
    <<: *base
    options: {directory: cloud, boot-time: 90s}
    labels:
      small: {<<: [*one, *size]}
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "nodeyard.yaml"


@pytest.fixture
def load(path):
    def load(content, **environ):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(path, environ)

    return load


@pytest.fixture
def faults(load, path):
    def faults(content, **environ):
        with pytest.raises(ConfigError) as error:
            load(content, **environ)
        return str(error.value).replace(f"{path}:", "").strip()

    return faults


def test_a_clean_config_gives_the_right_values(load, tmp_path):
    config = load(CLEAN)
    sandbox = config.providers["sandbox"]
    assert config.settings.state_dir == state_dir_of(config.path, {}) == tmp_path / "state"
    assert config.settings.labels["small"].min_ready == 2
    assert sandbox.settings.limits == {"instances": 100, "memory": 512 * 2**30}
    assert (sandbox.options.directory, sandbox.options.boot_time) == (tmp_path / "cloud", 90)
    assert (sandbox.labels["small"].cores, sandbox.labels["small"].memory) == (1, 2**30)


SAVED = {
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")},
    **{name: CLEAN.encode(name) for name in ("utf-32", "cp1252")},
    "crlf": CLEAN.replace("\n", "\r\n"),
    "utf-16 crlf": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "document markers": f"%YAML 1.1\n---\n{CLEAN}...\n---\n",
    "no-break spaces": CLEAN.replace("  ", "\u00a0\u00a0").replace("r: ", "r:\u00a0"),
    "Gi": CLEAN.replace("GiB", "Gi"),
    "spaced units": CLEAN.replace("GiB", " GiB").replace("90s", "1m 30s"),
    "quoted numbers": CLEAN.replace("100", '"100"')
    .replace(": 2", ": '2'")
    .replace(": 1,", ': "1",'),
    "empty keys": CLEAN + "    rate:\nleases:\n",
    "unlimited": CLEAN.replace("{instances", "{cores: unlimited, instances"),
    "anchors and merge keys": MERGED,
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_reads_like_the_clean_one(load, name):
    assert summarise(load(SAVED[name])) == summarise(load(CLEAN))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("providers", "provider", "5: provider: unknown key 'provider'; did you mean 'providers'?"),
        ("min-ready", "min_ready", "4: labels.small.min_ready: unknown key 'min_ready'; did you"),
        ("boot-time", "boot-tim", "10: providers.sandbox.options.boot-tim: unknown key"),
        ("cores: 1", "core: 1", "unknown key 'core'; did you mean 'cores'?"),
        ("cores: 1", "limit: {instances: 1}", "unknown key 'limit'; did you mean 'limits'?"),
        ("instances", "instance", "9: providers.sandbox.limits.instance: unknown resource"),
        ("cores: 1", "limits: {core: 1}", "unknown resource 'core'; did you mean 'cores'?"),
        ("priority: 100", "driver: local", "8: the key 'driver' is repeated (first on line 7)"),
        ("1GiB", "1024", "12: providers.sandbox.labels.small.memory: 1024 needs a unit"),
        ("512GiB", "512", "9: providers.sandbox.limits.memory: 512 needs a unit"),
        ("90s", "90", "10: providers.sandbox.options.boot-time: 90 needs a unit"),
        ("instances: 100", "instances: -1", "write a number from 0 up, or 'unlimited'"),
        ("fake", "fak", "7: providers.sandbox.driver: unknown driver 'fak'; did you mean 'fake'?"),
        ("    driver: fake\n", "", "6: providers.sandbox: the key 'driver' is missing"),
        ("state\n", "${STAT}\n", "2: state-dir: the environment variable STAT is not set; did you"),
        ("state\n", "${STATE:-x}\n", "write $${ for the text itself"),
        ("cloud", "${STATE}", 'put a variable in quotes: "${NAME}"'),
        ("instances: 100", "instances: 1.5", "1.5 is not a count"),
        ("instances: 100", "cores: 4GiB", "'4GiB' is not an amount"),
        ("cores: 1", "cores:1", "put a space after the colon"),
        ("priority: 100", "seed: 1", "A driver's own keys go under `options`"),
        ("ready: 2", "ready: -1", "4: labels.small.min-ready: must be greater than or equal to 0"),
        ("ready: 2", "ready: true", "expected a whole number"),
        ("ready: 2", "ready: 1.5", "expected a whole number"),
        ("  sandbox", "  my box", "6: providers.my box: 'my box' is not a valid name"),
        ("      small", "      smal", "12: providers.sandbox.labels.smal: the label 'smal' is not"),
        ("    priority", "\tpriority", "use spaces in place of tabs"),
        ("fake", "\u201cfake\u201d", "7: providers.sandbox.driver: this is in curly quotes"),
        ("fake", "!!python/name:os.system", "7: the tag"),
        ("# A", "```yaml\n# A", "remove the Markdown fence"),
        ("fake", "*nothing", "7: this `*` names no anchor that ends before it"),
        ("{min-ready: 2}", "&loop {x: *loop}", "4: this `*` names no anchor"),
        ("labels:\n  small: {min-ready: 2}", "labels: [small]", "3: labels: expected a mapping"),
        ("providers:", "---\nproviders:", "5: a second YAML document starts here"),
        ("state-dir: state", "listen: 8642", "2: listen: '8642' is not HOST:PORT"),
        ("fake", "fa\x00ke", "7: the control character U+0000"),
    ],
)
def test_a_fault_gets_its_line_its_cause_and_the_nearest_name(faults, old, new, message):
    assert old in CLEAN
    assert message in faults(CLEAN.replace(old, new), STATE="x")


def test_faults_in_several_places_are_all_reported(faults):
    lines = faults(CLEAN.replace("90s", "90").replace("1GiB", "1")).split("\n")
    assert [line.split(":")[0] for line in lines] == ["10", "12"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("# nothing\n", "is empty"),
        ("- a\n", "1: expected lines of `key: value`"),
        ("state-dir: caf\xe9\n".encode("cp1252"), "1: state-dir: this is not valid text; save"),
        ("#" * (2**20 + 1), "is larger than the limit of 1MiB"),
        ("a: " + "[" * 500_000, "1: nesting is deeper than the limit of 64"),
        (
            "x-0: &a0 [1]\n" + "".join(f"x-{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99)),
            "64: nesting is deeper",
        ),
        (
            "x-0: &a0 [1]\n"
            + "".join(f"x-{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30)),
            "7: with its aliases expanded, the file passes the limit of 200,000 values",
        ),
    ],
    ids=range(8),
)
def test_a_file_that_is_no_config_or_past_a_limit_is_refused(faults, content, message):
    assert faults(content).startswith(message)


@pytest.mark.parametrize("name", ["missing.yaml", "."])
def test_a_path_that_cannot_be_read_is_named(tmp_path, name):
    with pytest.raises(ConfigError, match=f"{tmp_path}.*: cannot be read"):
        load_config(tmp_path / name)


def test_variables_are_filled_in_as_text_and_only_once(path):
    path.write_text('a: x${A}y\nb: $${A} $A $$\nc: "${B}"\n# ${UNSET}\n')
    data = Document(path, {"A": "${B}", "B": "k: [v]"}).data
    assert data == {"a": "x${B}y", "b": "${A} $A $$", "c": "k: [v]"}


def test_a_variable_can_give_a_number_and_its_value_is_never_shown(load, faults):
    text = CLEAN.replace("priority: 100", "priority: ${P}").replace("90s", '"${T}"')
    assert load(text, P="7", T="1s").providers["sandbox"].settings.priority == 7
    assert faults(text, P="7", T="hunter2").endswith("the value of ${T} is not valid here")


def test_names_and_paths_that_look_like_numbers_keep_their_spelling(load):
    config = load("providers: {no: {driver: fake, options: {directory: 1.10}, labels: {22.10: }}}")
    assert list(config.providers["no"].labels) == ["22.10"]
    assert config.providers["no"].options.directory.name == "1.10"


def test_a_label_that_nobody_makes_is_a_warning(load):
    (warning,) = load("labels:\n  gpu: {min-ready: 1}\n").warnings
    assert (warning.line, warning.cause) == (2, "labels.gpu: no provider makes it")


@pytest.mark.parametrize("example", example_files("config"), ids=lambda path: path.name)
def test_the_examples_are_valid(example):
    assert load_config(example).warnings == []


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.integers(0, len(MERGED)),
    st.integers(0, 12),
    st.text("\n\t :-{}[],&*!|>'\"#%?<$~\\01xé", max_size=4),
)
def test_a_mangled_file_loads_or_gets_a_config_error(load, start, length, insert):
    try:
        load(MERGED[:start] + insert + MERGED[start + length :])
    except ConfigError as error:
        assert error.problems  # noqa: PT017


def test_a_limit_on_cores_can_be_written_in_thousandths(path):
    path.write_text("providers: {sandbox: {driver: fake, limits: {cores: 1500m}}}")
    assert load_config(path).providers["sandbox"].settings.limits == {"cores": 1.5}
