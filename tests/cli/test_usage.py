"""`nodeyard usage` and `nodeyard replay`, as an operator and a team's user run them."""

import csv
import io
import json
import os
import re
import subprocess

from nodeyard.client import Client
from tests.support import workloads
from tests.support.docs import blocks_of
from tests.support.processes import PATIENCE, eventually, nodeyard
from tests.support.teams import with_nodeyard_on_path

FORMULA = '=HYPERLINK("http://example.com","x")\x1b[2J'
CLOUD = {"driver": "fake", "labels": {"small": {"cores": 2, "price": 3600}, "large": {}}}


def test_usage_as_a_table_as_json_and_as_csv_survives_a_move_of_the_store(yard):
    yard.configure({"cloud": CLOUD}).start()
    token = yard.new_token("web-ci", role="user", tenant="web")
    with Client(yard.url, token) as user, user.lease("small", metadata={"repo": FORMULA}):
        yard.client.release(yard.client.acquire("large").id)
    eventually(lambda: not list(yard.client.nodes()))

    table = yard.cli("usage")
    assert re.findall(r"^(\S+) +(\d+) ", table.stdout, re.M) == [
        ("default", "1"),
        ("web", "1"),
        ("(total)", "2"),
    ]
    assert "node-hours with no price" in table.stderr
    own = json.loads(yard.cli("usage", "--token", token, "--by", "token", "--json").stdout)
    assert [(each["group"], each["leases"]) for each in own["items"]] == [({"token": "web-ci"}, 1)]
    assert own["total"]["cost"] > 0
    rows = list(
        csv.DictReader(io.StringIO(yard.cli("usage", "--by", "metadata.repo", "--csv").stdout))
    )
    assert [row["metadata.repo"] for row in rows] == ["'" + FORMULA.replace("\x1b", "\\x1b"), ""]
    assert "\x1b" not in yard.cli("usage", "--by", "metadata.repo").stdout
    assert "did you mean 'label'" in yard.cli("usage", "--by", "lable", status=2).stderr
    assert "cannot come before" in yard.cli("usage", "--since", "1d", "export", status=2).stderr
    exported = nodeyard("usage", "-c", yard.config, "export", "--token", token).stdout
    assert [row["tenant"] for row in csv.DictReader(io.StringIO(exported))] == ["web"]
    assert (
        'nodeyard_lease_wait_seconds_count{label="small",start="cold"} 1.0'
        in yard.http.get("/metrics").text
    )

    before = yard.client.usage().total
    yard.kill()
    yard.cli("store", "export", yard.directory / "backup")
    yard.state_dir = yard.directory / "moved"
    yard.configure({"cloud": CLOUD}, **{"state-dir": "moved"})
    yard.cli("store", "import", yard.directory / "backup")
    assert yard.start().client.usage().total == before


def test_the_manual_leads_from_long_waits_to_a_config_that_was_tried(yard):
    page = "docs/operating/shorter-waits.md"
    old, new = blocks_of(page, "yaml")
    quick = old.replace("boot-time: 3m", "boot-time: 0.1s")
    yard.config.write_text(f"state-dir: state\nlisten: 127.0.0.1:0\n{quick}")
    yard.start()
    for _ in range(3):
        yard.client.release(yard.client.acquire("small").id)
    (yard.directory / "trial.yaml").write_text(f"state-dir: state\nlisten: 127.0.0.1:0\n{new}")
    script = "".join(blocks_of(page, "sh")).replace("--skip 7d", "")
    script = script.replace("cp nodeyard.yaml trial.yaml", "")
    done = subprocess.run(
        ["bash", "-ec", script],
        cwd=yard.directory,
        env=os.environ | with_nodeyard_on_path(),
        capture_output=True,
        text=True,
        timeout=2 * PATIENCE,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert re.search(r"^ +trial.yaml +3 ", done.stdout, re.M)
    assert "for the new `auto-ready`" in done.stdout
    assert re.search(r"^small +\d+ +\d+ +\d+ +it expects", done.stdout, re.M)
    assert "<svg" in (yard.directory / "trial.html").read_text()


def test_replay_compares_configs_and_refuses_bad_input(tmp_path):
    workloads.write_config(tmp_path / "a.yaml")
    workloads.write_config(tmp_path / "b.yaml", {"min-ready": 1})
    rows = [(0, "small", 1, "10m", "web"), (3600, "small", 1, "10m", "db")]
    workloads.write_workload(tmp_path / "w.csv", rows)

    def replay(*arguments, status=0):
        return nodeyard("replay", "-c", "a.yaml", "w.csv", *arguments, cwd=tmp_path, status=status)

    both = json.loads(replay("-c", "b.yaml", "--boot-time", "1m", "--json").stdout)["configs"]
    assert [(each["warm_share"], round(each["wait_p50"])) for each in both] == [(0, 60), (1, 0)]
    assert [each["tenant"] for each in both[1]["tenants"]] == ["db", "web", None]
    drawn = replay("--html")
    assert drawn.stdout.startswith("<!doctype html>")
    assert "is taken as 3m" in drawn.stderr
    assert "only a plain .html file" in replay("--html", "w.csv", status=2).stderr
    assert "--skip leaves no lease" in replay("--skip", "2h", status=2).stderr
    assert sorted(each.name for each in tmp_path.iterdir()) == ["a.yaml", "b.yaml", "w.csv"]
