"""Our requests and our parsing, against the API files in Marathon's own repository.

They are not part of this project. docs/providers/mesos.md says which they are.
"""

import json
import os
from pathlib import Path

import pytest
from jsonschema import Draft4Validator
from ruamel.yaml import YAML

from nodeyard.sdk import NoCapacity, Owner, State
from tests.support.mesos.server import Response
from tests.support.processes import ROOT

pytest_plugins = ["tests.support.mesos.driving"]

API = Path(os.environ.get("MARATHON_API") or ROOT / "../shared/lab/marathon-api")
pytestmark = pytest.mark.skipif(
    not API.is_dir(), reason="Marathon's API files are absent; set MARATHON_API to their folder"
)

TAGS = Owner(installation="ours", provider="cloud", node="n-term-1").tags()
PORTS = {"http": {}, "dns": {"protocol": "udp"}}
LABELS = {
    "command": {},
    "arguments": {"command": ["sleep", "1"], "user": "ci", "disk": "1GB", "ports": PORTS},
    "image alone": {"command": None, "image": "nginx", "environment": {"A": "b"}},
    "gpus": {"image": "cuda", "containerizer": "mesos", "gpus": 2},
    "bridge": {"image": "i", "network": "bridge", "ports": PORTS | {"x": {"container-port": 80}}},
    "constraints": {"constraints": [["@zone", "is", "a"], ["hostname", "UNLIKE", "gpu.*"]]},
}


def example(name):
    return json.loads((API / "examples" / f"{name}.json").read_text())


@pytest.fixture(scope="module")
def schema():
    """The last JSON Schema, with `role`, which came later and is only in the RAML types."""
    schema = json.loads((API / "schema/AppDefinition.json").read_text())
    role = YAML(typ="safe").load(API / "types/app.raml")["types"]["App"]["properties"]["role?"]
    schema["properties"]["role"] = role
    return Draft4Validator(schema)


@pytest.fixture
def replay(mesos, reach_mesos):
    """Make a provider whose Marathon gives these replies, by path."""

    def replay(group, **bodies):
        replies = {f"/v2/{name}": Response(200, body) for name, body in bodies.items()}
        replies["/v2/info"] = Response(200, example("info"))
        mesos.marathons[0].meddle = lambda request, serve: replies.get(request.path) or serve()
        return reach_mesos(options={"group": group})

    return replay


def moved(app, **changes):
    return app | {"id": f"/pool{app['id']}", "labels": TAGS} | changes


@pytest.mark.parametrize("label", LABELS.values(), ids=LABELS)
def test_our_requests_pass_the_schema(mesos, reach_mesos, schema, label):
    provider = reach_mesos(label=label)
    provider.delete(provider.started())
    app, change = (json.loads(mesos.requests(method)[0].body) for method in ("POST", "PATCH"))
    schema.validate(app)
    schema.validate(app | change)
    assert not schema.is_valid(app | {"cpu": 1})


def test_every_task_state_of_the_types_has_its_meaning(replay):
    types = YAML(typ="safe").load(API / "types/stringTypes.raml")["types"]
    app, task = example("app"), example("app_task")["task"]
    apps = [
        moved(app, id=f"/pool/{state}", tasks=[task | {"state": state}])
        for state in types["MesosTaskState"]["enum"]
    ]
    listed = replay("/pool", apps={"apps": apps}).listing().ours
    alive = {each.id: each.state for each in listed if each.state is not State.FAILED}
    assert len(listed) == len(apps)
    assert alive == {
        "/pool/TASK_STAGING": State.STARTING,
        "/pool/TASK_STARTING": State.STARTING,
        "/pool/TASK_RUNNING": State.RUNNING,
        "/pool/TASK_UNREACHABLE": State.UNKNOWN,
    }


@pytest.mark.parametrize(
    ("tasks", "state", "host", "port"),
    [
        ("app_tasks", State.STARTING, "srv7.hw.ca1.mesosphere.com", 31756),
        ("tasks", State.RUNNING, "srv2.example.com", 31721),
    ],
)
def test_the_example_app_is_read_with_the_example_tasks(replay, tasks, state, host, port):
    apps = {"apps": [moved(example("app"), **example(tasks))]}
    (instance,) = replay("/pool", apps=apps).listing().ours
    assert (instance.state, instance.host, instance.connection.port) == (state, host, port)
    assert instance.connection.details["port/http"] == str(port)
    assert (instance.cost["cores"], instance.cost["memory"]) == (0.1, 16 << 20)


def test_the_example_list_is_read_despite_its_nulls(replay):
    (app,) = example("app_list")["apps"]
    (instance,) = replay("/pool", apps={"apps": [moved(app, labels={})]}).listing().foreign
    assert (instance.id, instance.state) == ("/pool/myapp", State.STARTING)


def test_the_example_queue_gives_the_reasons_for_waiting(replay):
    queue = example("queue")
    for position, item in enumerate(queue["queue"]):
        item["app"] = moved(item["app"], id=f"/pool/{position}")
    apps = {"apps": [item["app"] for item in queue["queue"]]}
    silent, declined = replay("/pool", apps=apps, queue=queue).listing().ours
    assert isinstance(silent.error, NoCapacity)
    assert str(declined.error).endswith(
        ": InsufficientCpus (75), InsufficientMemory (15), InsufficientDisk (10)"
    )


def test_the_example_apps_and_pod_are_waiting_work(replay):
    queue = example("queue")
    for item in queue["queue"]:
        item["delay"]["overdue"] = True
    queue["queue"].append({"pod": example("pod"), "count": 1})
    apps = {"apps": [example("app"), *example("app_list")["apps"]]}
    driver = replay("/pool", apps=apps, queue=queue).driver
    survey = driver.scaler(driver).survey()
    assert survey.failure is None
    assert [each.cost["cores"] for each in survey.waiting] == [1, 0.5, 0.5, 1.2]
    assert survey.waiting[-1].cost == {"cores": 1.2, "memory": 192 << 20, "disk": 50 << 20}


def test_the_example_deployments_and_info_are_read(replay):
    provider = replay("/pool", deployments=example("deployments"))
    (deployment,) = provider.driver.marathon.deployments()
    assert deployment.affected == {"/foo", "/bla"}
    provider.driver.marathon.create({"id": "/pool/a", "cmd": "true"})
    (home,) = provider.driver.context.state_dir.iterdir()
    assert home.read_text().strip() == example("info")["frameworkId"]
