"""Values that YAML 1.1 and 1.2 read differently get their author's meaning, or are refused."""

from typing import Any, Literal

import pytest

from nodeyard.config.document import Document
from nodeyard.config.errors import ConfigError
from nodeyard.config.loading import load_config
from nodeyard.config.nodepool.writer import write
from nodeyard.config.validation import validate
from nodeyard.runtime.drivers.policies import _digest
from nodeyard.sdk import Options, Secret

POD = """\
providers:
  k8s:
    driver: kubernetes
    options: {namespace: ci}
    labels:
      pod:
        image: debian
"""


@pytest.fixture(params=["", "%YAML 1.1\n---\n", "%YAML 1.2\n---\n"], ids=["bare", "1.1", "1.2"])
def pod(request, tmp_path):
    def load(*lines):
        path = tmp_path / "f.yaml"
        path.write_text(request.param + POD + "".join(f"        {line}\n" for line in lines))
        return load_config(path, {}).providers["k8s"].labels["pod"]

    return load


class Sample(Options):
    count: int = 0
    share: float | None = None
    flag: bool = False
    switch: Literal["on", "off"] = "on"
    pair: tuple[str, int] | None = None
    either: int | str = 0
    password: Secret | None = None
    anything: Any = None


@pytest.fixture
def sample(tmp_path):
    def load(text):
        document = Document(tmp_path / "f.yaml", {}, text=text)
        return validate(document, (), document.data, Sample, set())

    return load


def fault(load, text):
    with pytest.raises(ConfigError) as caught:
        load(text)
    return str(caught.value)


@pytest.mark.parametrize("mode", ["0400", "256"])
def test_a_files_mode_is_octal_as_for_kubectl(pod, mode):
    source = f"{{secret: {{defaultMode: {mode}, items: [{{mode: {mode}}}]}}}}"
    volumes = pod(f"volumes: {{/key: {source}}}").volumes
    assert volumes == {"/key": {"secret": {"defaultMode": 256, "items": [{"mode": 256}]}}}


def test_an_alias_is_read_anew_for_each_field(pod):
    label = pod("environment: {UMASK: &m 0400}", "volumes: {/key: {secret: {defaultMode: *m}}}")
    assert label.environment == {"UMASK": "0400"}
    assert label.volumes["/key"] == {"secret": {"defaultMode": 256}}


@pytest.mark.parametrize("text", ["0400", "0o17", "0b1", "0x1F", "1_000", "1:30", "1e3", "no", "y"])
def test_text_and_keys_stay_as_written(pod, text):
    label = pod(f"command: [echo, {text}]", f"metadata: {{labels: {{{text}: {text}}}}}")
    assert (label.command, label.metadata.labels) == (["echo", text], {text: text})


def test_a_free_form_value_with_one_sensible_meaning_gets_it_and_keeps_its_recipe(pod):
    label = pod('pod-spec: {on: [1:30, 2024-01-01, =, 007, 08, 1e3, "0400", "yes", !!str no]}')
    assert label.pod_spec == {"on": ["1:30", "2024-01-01", "=", 7, 8, 1000, "0400", "yes", "no"]}
    assert _digest(label) == "d00bdf73c90a"  # as stored by 0.1.0


def test_a_free_form_leading_zero_is_refused_by_name(pod):
    message = fault(pod, "pod-spec: {securityContext: {fsGroup: 0100}}")
    assert "securityContext.fsGroup: 0100 is 64 in YAML 1.1 and 100 in YAML 1.2" in message


def test_a_containers_variable_is_refused_and_not_shown(pod):
    message = fault(pod, "pod-spec: {containers: [{name: node, env: [{value: 0123456}]}]}")
    assert "labels.pod.pod-spec.containers.0.env.0.value: readers of YAML differ" in message
    assert not any(form in message for form in ("123456", str(0o123456)))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("count: 010", "f.yaml:1: count: 010 is 8 in YAML 1.1 and 10 in YAML 1.2; write 8 or 10"),
        ("share: -010", "share: -010 is -8 in YAML 1.1 and -10 in YAML 1.2"),
        ("pair: [a, 010]", "pair.1: 010 is 8"),
        ("count: 1:30", "count: expected a whole number"),
        ("either: 010", "either: 010 is 8 in YAML 1.1 and 10 in YAML 1.2; write 8 or 10, or put"),
        ("anything: {a: [010]}", "anything.a.0: 010 is 8"),
    ],
)
def test_a_number_with_two_values_is_refused(sample, text, cause):
    assert cause in fault(sample, text)


def test_our_own_numbers_are_checked_too(pod):
    assert "labels.pod.limits.instances: 010 is 8" in fault(pod, "limits: {instances: 010}")


def test_typed_fields_say_what_was_meant(sample):
    read = sample("{count: 007, share: 1e3, flag: yes, switch: off, pair: [010, 08]}")
    assert read == Sample(count=7, share=1000, flag=True, switch="off", pair=("010", 8))


def test_a_secret_is_neither_changed_nor_shown(sample, tmp_path):
    assert sample("password: 0123456").password.get_secret_value() == "0123456"
    assert "123456" not in fault(sample, "pasword: 0123456")
    (tmp_path / "010").write_text("hunter2")
    assert sample("password: {file: 010}").password.get_secret_value() == "hunter2"


@pytest.mark.parametrize("text", ["y", "N", "yes", "0400", "0o17", "1_000", "1:30", "1e3", "="])
def test_the_nodepool_import_quotes_what_could_be_misread(text):
    written = write({"labels": {text: text}})
    assert written.count(f'"{text}"') + written.count(f"'{text}'") == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("yes", "yes is true in YAML 1.1 and text in YAML 1.2; write true, or put it in quotes"),
        ("Off", "Off is false in YAML 1.1"),
        ("0o17", "0o17 may be a number or text; write 15, or put it in quotes"),
        ("0x1F", "0x1F may be a number or text; write 31"),
        ("1_000", "1_000 may be a number or text; write 1000"),
    ],
)
def test_a_free_form_word_or_prefix_is_refused_by_name(pod, text, cause):
    assert f"pod-spec.key: {cause}" in fault(pod, f"pod-spec: {{key: {text}}}")


def test_a_number_may_have_a_prefix(pod, sample):
    volumes = pod("volumes: {/key: {secret: {defaultMode: 0o400}}}").volumes
    assert volumes["/key"] == {"secret": {"defaultMode": 256}}
    assert sample("{count: 0x1F, share: 0b11}") == Sample(count=31, share=3)
