"""The alert rules and the dashboard, under the real promtool and beside a real server."""

import json
import re
import shutil
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families
from ruamel.yaml import YAML

from tests.support.docs import blocks_of
from tests.support.installing import call
from tests.support.processes import ROOT, eventually

RULES = ROOT / "etc/prometheus/alerts.yaml"
CASES = Path(__file__).with_name("alert_cases.yaml")
ALERTS = YAML(typ="safe").load(RULES)["groups"][0]["rules"]


@pytest.fixture(scope="module")
def promtool(tmp_path_factory):
    """Debian's, unpacked: installing the package would start a service."""
    if found := shutil.which("promtool"):
        return found
    place = tmp_path_factory.mktemp("prometheus")
    download = "apt-get -qq -o APT::Sandbox::User=root download prometheus"
    call("sh", "-c", f"{download} || {{ apt-get -qq update && {download}; }}", cwd=place)
    call("sh", "-c", "dpkg-deb --fsys-tarfile *.deb | tar -x ./usr/bin/promtool", cwd=place)
    return place / "usr/bin/promtool"


def test_promtool_accepts_the_rules_and_the_documented_config(promtool, tmp_path):
    assert f"{len(ALERTS)} rules found" in call(promtool, "check", "rules", RULES)
    shutil.copy(RULES, tmp_path)
    page = "docs/operating/prometheus.md"
    (tmp_path / "prometheus.yml").write_text(blocks_of(page, "yml")[0])
    call(promtool, "check", "config", tmp_path / "prometheus.yml")
    documented = re.findall(r"^\| `(\w+)` \|.*\| (\w+) \|$", (ROOT / page).read_text(), re.M)
    assert documented == [(each["alert"], each["labels"]["severity"]) for each in ALERTS]


def test_each_alert_fires_for_its_cause_and_not_for_its_neighbours(promtool):
    call(promtool, "test", "rules", CASES)
    assert set(re.findall(r'alertname="(\w+)"', CASES.read_text())) == {
        each["alert"] for each in ALERTS
    }


def test_a_real_server_has_every_metric_and_label_that_the_rules_name(yard):
    good = {"driver": "fake", "labels": {"small": {}}, "options": {"quota": {"instances": 1}}}
    bad = {"driver": "fake", "labels": {"doomed": {}}, "options": {"faults": {"boot-failure": 1}}}
    client = yard.configure({"good": good, "bad": bad}).start().client
    client.acquire("small")
    client.create_lease("small")
    client.create_lease("doomed")
    eventually(lambda: any(event.kind == "node.launch-failed" for event in client.events()))
    client.pause_provider("bad")
    yard.config.write_text("providers: [")
    yard.reload()
    families = text_string_to_metric_families(yard.http.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples]

    def values(name, **labels):
        return [s.value for s in samples if s.name == name and labels.items() <= s.labels.items()]

    for alert in ALERTS:
        selectors = re.findall(r"(nodeyard_\w+)(\{.*?\})?", alert["expr"])
        for name, matchers in selectors:
            assert values(name, **dict(re.findall(r'(\w+)="(.*?)"', matchers))), (name, matchers)
        names = {name for name, _ in selectors}
        exported = {label for each in samples if each.name in names for label in each.labels}
        used = re.findall(r"(\w+)(?:=|!~)\"", alert["expr"])
        used += re.findall(r"\$labels\.(\w+)", alert["annotations"]["summary"])
        for group in re.findall(r"without \((.*?)\)", alert["expr"]):
            used += group.split(", ")
        assert set(used) <= exported | {"instance"}, alert["alert"]
    assert values("nodeyard_alarms", code="bad-config") == [1]
    assert values("nodeyard_provider_state", provider="bad", state="paused") == [1]
    assert values("nodeyard_longest_wait_seconds")[0] > 0


def test_the_grafana_dashboard_has_valid_queries_on_metrics_that_a_server_has(promtool, yard):
    panels = json.loads((ROOT / "etc/grafana/dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    rules = [{"record": "panel", "expr": re.sub(r"\$__\w+", "5m", each)} for each in queries]
    (file := yard.directory / "rules.yaml").write_text(
        json.dumps({"groups": [{"name": "a", "rules": rules}]})
    )
    call(promtool, "check", "rules", "--lint=none", file)

    cloud = {"driver": "fake", "labels": {"small": {"price": 1}}, "limits": {"instances": 5}}
    yard.configure({"cloud": cloud}).start().client.acquire("small")
    families = text_string_to_metric_families(yard.http.get("/metrics").text)
    labels = {sample.name: set(sample.labels) for family in families for sample in family.samples}
    for query in queries:
        known = set().union(*(labels[name] for name in re.findall(r"nodeyard_\w+", query)))
        grouped = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))
        assert {*grouped, *re.findall(r"(\w+)=~?\"", query)} <= known | {"job"}, query
