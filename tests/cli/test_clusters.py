"""`nodeyard cluster`, against a real server on the fake driver."""

import json

import pytest

from nodeyard.config.errors import ConfigError
from nodeyard.config.loading import load_config
from nodeyard_fake import FakeCloud

PROVIDER = {
    "driver": "fake",
    "options": {"directory": "cloud"},
    "labels": {"worker": {"joins": True}},
}
CLUSTERS = {
    "ci": {"manager": "p", "label": "worker", "max-size": 5, "cordon-pause": "0.1s"},
    "theirs": {"manager": "p"},
}


def test_a_cluster_grows_is_planned_and_shrinks(yard):
    yard.configure({"p": PROVIDER}, clusters=CLUSTERS).start()
    grown = yard.cli("cluster", "scale", "ci", 3)
    assert grown.stdout == "Cluster ci: it has 3 workers.\n"
    cloud = FakeCloud(directory=yard.directory / "cloud")
    busy, *empty = cloud.things("host")
    work = cloud.plant("workload", parent=busy.id)

    plan = yard.json("cluster", "scale", "ci", 0, "--dry-run")
    assert (sorted(plan["remove"]), plan["shortfall"]) == (sorted(each.name for each in empty), 1)
    reasons = {host["name"]: host["reason"] for host in plan["hosts"]}
    assert reasons[busy.name] == f"it is busy with 1 workload ({work.id})"

    advice = yard.cli("cluster", "scale", "theirs", 2, "--json")
    assert (len(json.loads(advice.stdout)["remove"]), "nothing is changed" in advice.stderr) == (
        1,
        True,
    )
    assert len(yard.instances()) == 3

    done = yard.json("cluster", "scale", "ci", 0)
    assert (sorted(done["remove"]), done["shortfall"]) == (sorted(plan["remove"]), 1)
    assert [path.stem for path in yard.instances()] == [busy.parent]
    assert "a shortfall of 1" in yard.cli("cluster", "list").stdout
    assert f"{busy.name}  serving" in yard.cli("cluster", "show", "ci").stdout

    assert "to its max-size of 5" in yard.cli("cluster", "scale", "ci", 6, status=2).stderr
    assert "did you mean 'ci'?" in yard.cli("cluster", "scale", "CI", 1, status=1).stderr


def test_a_cluster_that_does_not_settle_in_time_fails_the_command(yard):
    yard.configure({"p": PROVIDER | {"limits": {"instances": 1}}}, clusters=CLUSTERS).start()
    done = yard.cli("cluster", "scale", "ci", 2, "--timeout", "0.1s", status=1)
    assert "the resize did not finish within 0.1s; the server continues it" in done.stderr


@pytest.mark.parametrize(
    ("sections", "cause"),
    [
        ({"clusters": {"c": {"manager": "pp"}}}, "there is no provider 'pp'; did you mean 'p'?"),
        (
            {"clusters": {"c": {"manager": "here"}}},
            "local of provider here cannot manage a cluster",
        ),
        ({"clusters": {"c": {"manager": "p", "label": "workers"}}}, "did you mean 'worker'?"),
        ({"clusters": CLUSTERS, "labels": {"worker": {"min-ready": 1}}}, "warm nodes would join"),
        ({"clusters": {"c": {"manager": "p", "min-size": 2, "max-size": 1}}}, "above max-size"),
        ({"clusters": {"c": {"manager": "p", "autoscale": True}}}, "needs a label and a max-size"),
        ({"images": {"i": {"providers": ["here"]}}}, "cannot upload images"),
        ({"images": {"i": {"providers": ["p"], "rebuild-age": "1d"}}}, "needs a build command"),
        ({"images": {"i": {"providers": ["p"], "keep": 0}}}, "keep"),
    ],
)
def test_a_config_that_cannot_work_is_refused(yard, sections, cause):
    yard.configure({"p": PROVIDER, "here": {"driver": "local"}}, **sections)
    with pytest.raises(ConfigError) as caught:
        load_config(yard.config)
    assert cause in str(caught.value)
