"""`nodeyard plan`, mostly in this process."""

import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from nodeyard.cli import plan as command
from nodeyard.cli.host_tree import Row, draw_hosts
from nodeyard.cli.main import app
from nodeyard.placement.problem import Plan, Status, Strategy
from tests.support.docs import blocks_of
from tests.support.processes import ROOT, nodeyard

STACK = """\
name: shop
nodes:
  db: {label: large, count: 3}
  web: {resources: {cores: 2, memory: 4GiB}}
groups:
  db-apart: {type: diversity, level: rack, members: [db]}
"""
LABELS = "labels: {large: {cores: 8, memory: 32GiB}}\n"
CONFIG = """\
providers:
  tiny: {driver: fake, priority: 1, labels: {small: {cores: 1, memory: 1GiB}}}
  big: {driver: fake, labels: {large: {cores: 65, memory: 1GiB}}}
"""


def hosts(*extras, top=LABELS):
    lines = (
        f"  h{n}: {{rack: r{n}, zone: z1, capacity: {{cores: 64, memory: 256GiB}}, {extra}}}\n"
        for n, extra in enumerate(extras, start=1)
    )
    return f"{top}hosts:\n{''.join(lines)}"


THREE = hosts("", "", "")


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def plan(stack, machines, *options, status=0):
        (tmp_path / "stack.yaml").write_text(stack)
        (tmp_path / "hosts.yaml").write_text(machines)
        arguments = ["plan", "stack.yaml", "--hosts", "hosts.yaml", *options]
        done = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert done.exit_code == status, done.output
        return json.loads(done.stdout) if "--json" in options else done

    return plan


def test_the_example_prints_what_the_docs_show():
    (shown,) = blocks_of("docs/using/placement.md", "console")
    line, *printed = shown.splitlines()
    lines = nodeyard(*line.split()[2:], cwd=ROOT).stdout.splitlines()
    # Which of several equal hosts a member gets is the solver's own affair.
    assert (lines[0], lines[-2:]) == (printed[0], printed[-2:])
    for note in (
        "(cores 1, 2; 50 shares of core 0)",
        "200GiB on /mnt/a)",
        "web-0  (already there)",
    ):
        assert any(note in each for each in lines)
        assert note in shown


def test_other_commands_import_neither_numpy_nor_placement():
    heavy = "'numpy', 'pydantic', 'nodeyard.placement'"
    script = f"import sys, nodeyard.cli.main; print(*sys.modules.keys() & {{{heavy}}})"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""
    assert list(command.Strategy) == list(Strategy)


def test_json_has_the_plan(plan):
    answer = plan(STACK, THREE, "--json")
    assert (answer["status"], answer["reason"], answer["hosts_used"]) == ("placed", None, 3)
    assert list(answer["placements"]) == answer["order"] == ["db-0", "db-1", "db-2", "web"]
    assert sum(answer["weights"].values()) == pytest.approx(1)


def test_a_refusal_names_its_cause(plan):
    two = hosts("", "", "disabled: true")
    answer = plan(STACK, two, "--json", status=1)
    assert (answer["status"], answer["placements"]) == ("impossible", {})
    assert "db-apart needs 3 racks" in answer["reason"]
    assert plan(STACK, two, status=1).stdout == f"Stack shop is impossible: {answer['reason']}\n"


def test_the_strategy_can_be_replaced_and_the_name_left_out(plan):
    stack = "nodes: {web: {count: 2, resources: {cores: 1}}}"
    for strategy, members, used in (("pack", 2, 1), ("spread", 2, 2), ("each", 6, 3)):
        answer = plan(stack, THREE, "--json", "--strategy", strategy)
        assert (len(answer["placements"]), answer["hosts_used"]) == (members, used)


def test_an_unknown_label_says_what_to_add(plan):
    error = plan(STACK, hosts("", top=""), status=2).stderr
    assert "stack.yaml:3: nodes.db.label: the resources of the label 'large' are unknown" in error
    assert "to hosts.yaml, as in `labels: {large: {cores: 4, memory: 16GiB}}`" in error
    server = {"type": "OS::Nova::Server", "properties": {"flavor": "m"}}
    valet = json.dumps({"action": "create", "stack_id": "s", "resources": {"a": server}})
    assert (
        "resources.a.properties.flavor: the resources of the label"
        in plan(valet, THREE, status=2).stderr
    )


def test_labels_may_come_from_a_config(plan, tmp_path):
    (tmp_path / "c.yaml").write_text(CONFIG)
    bare = hosts("", "", "", top="")
    assert "65 cores" in plan(STACK, bare, "-c", "c.yaml", "--json", status=1)["reason"]
    assert plan(STACK.replace("large", "small"), bare, "-c", "c.yaml", "--json")["hosts_used"] == 3
    error = plan(STACK + "provider: tiny", bare, "-c", "c.yaml", status=2).stderr
    assert "provider tiny does not make the label 'large'" in error


def test_listed_members_stay_and_take_room(plan):
    answer = plan(STACK, hosts("", "members: [db-0]", "members: [web]"), "--json")
    assert answer["staying"] == ["db-0", "web"]
    assert (answer["placements"]["db-0"], answer["order"]) == ("h2", ["db-1", "db-2"])
    stack = "nodes: {a: {count: 2, resources: {cores: 40}}}"
    assert plan(stack, hosts("members: [a-0]"), "--json", status=1)["placements"] == {}


def test_listed_members_keep_their_pinned_cores(plan):
    stack = "nodes: {a: {count: 2, resources: {cores: 1, cpumem: {bind: true}}}}"
    answer = plan(stack, hosts("members: [a-0]"), "--json")
    assert answer["allocations"]["a-1"]["cpumem"]["cpu_map"] == {"1": 100}


@pytest.mark.parametrize(
    ("extras", "message"),
    [
        (["members: [db]"], "hosts.yaml:3: hosts.h1.members.0: the stack shop has no member 'db'"),
        (["members: [web]"] * 2, "hosts.yaml:4: hosts.h2.members.0: web is already on h1"),
        (["others: [{label: larg}]"], "hosts.h1.others.0.label: unknown label 'larg'"),
    ],
)
def test_what_is_listed_on_a_host_is_checked(plan, extras, message):
    assert message in plan(STACK, hosts(*extras), status=2).stderr


@pytest.mark.parametrize(
    ("extra", "shared"),
    [
        ("", True),
        ("usage: {cores: 1}", False),
        ("usage: {cores: 1}, members: [a-0]", True),
        ("usage: {cores: 9}, others: [{groups: [ours]}]", True),
        ("usage: {cores: 8}, others: [{groups: [ours], label: large}]", True),
        ("usage: {cores: 9}, others: [{groups: [ours], label: large}]", False),
        ("others: [{groups: [theirs]}]", False),
        ("others: [{}]", False),
    ],
)
def test_exclusivity_minds_whatever_else_is_there(plan, extra, shared):
    stack = "nodes: {a: {count: 2, resources: {cores: 1}}}\n"
    stack += "groups: {g: {type: exclusivity, name: ours, members: [a]}}"
    top = LABELS + "groups: {ours: {type: exclusivity}, theirs: {type: exclusivity}}\n"
    answer = plan(stack, hosts(extra, top=top), "--json", status=0 if shared else 1)
    assert answer["status"] == ("placed" if shared else "impossible")


def test_likely_slips_get_a_warning(plan):
    stack = "nodes:\n  a: {excluded-hosts: [h11], resources: {memory: 4096}}"
    warnings = plan(stack, hosts("usage: {core: 8}")).stderr
    assert "stack.yaml:2: nodes.a.excluded-hosts: there is no host 'h11'" in warnings
    assert "this is 4096 bytes; for more, write a unit, such as 4096MiB" in warnings
    assert "hosts.yaml:3: hosts.h1.usage.core: no host has 'core'; did you mean 'cores'" in warnings
    assert plan(STACK, THREE).stderr == ""


def test_a_wrong_plan_is_never_printed(plan, monkeypatch):
    wrong = Plan(status=Status.PLACED, placements=dict.fromkeys(("db-0", "db-1", "db-2"), "h1"))
    monkeypatch.setattr("nodeyard.placement.solver.solve", lambda problem, budget: wrong)
    done = plan(STACK, THREE, status=1)
    assert done.stdout == ""
    assert "the solver's plan is wrong" in done.stderr


def test_the_drawing_leaves_out_unknown_levels_and_keeps_text_harmless(capsys):
    rows = [Row(None, "r1", "h10", f"web-{n}", None) for n in range(12)]
    rows += [Row(None, "r1", "h2", "db", "up\x1b[2J"), Row(None, None, "h3", "x", None)]
    draw_hosts([*rows, Row(None, None, None, "late", "waiting")])
    assert capsys.readouterr().out.splitlines() == [
        "rack r1",
        "├─ h2   db  (up\\x1b[2J)",
        "└─ h10  web-0..web-11",
        "no rack",
        "└─ h3   x",
        "no host  late  (waiting)",
    ]


def test_a_huge_stack_is_drawn_in_part(capsys):
    draw_hosts(Row(None, None, f"h{n % 300}", f"m-{n}", None) for n in range(6000))
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 201
    assert lines[0].endswith("m-2100 and 12 more")
    assert lines[-1] == "and 2,000 members on 100 more hosts, which --json shows"
