"""With the relay, the kit passes correct HTTP drivers, names each bug, and cleans up after it."""

import inspect
import json
import re
from contextlib import closing, suppress

import pytest
from typer.testing import CliRunner

from nodeyard.cli import drivers
from nodeyard.config.errors import ConfigError
from nodeyard.config.loading import load_config
from nodeyard.testing import DriverConformance, VirtualClock, configs
from nodeyard.testing.conformance import driver_calls, trials
from nodeyard.testing.conformance.blind_spots import blind_spots
from nodeyard.testing.conformance.harness import Harness
from nodeyard.testing.conformance.plan import announce
from nodeyard.testing.conformance.runner import CASES, HTTP_CASES, run_all, run_case
from tests.testing import http_bugs
from tests.testing.http_bugs import BUGS, CORRECT, SEEN_WITHOUT_THE_RELAY
from tests.testing.http_cloud import TOKEN, Cloud
from tests.testing.http_driver import CloudDriver

pytestmark = pytest.mark.slow

BY_NAME = {case.__name__: case for case in CASES}
LABELS = {"small": {"volume": True}, "plain": {}}


def config_for(cloud, labels=LABELS, **settings):
    section = {"driver": "cloud", "options": {"url": cloud.url}, "labels": labels}
    return {"providers": {"p": section | settings}}


class Quick(CloudDriver):
    listing_lag, poll_interval = 0, 0.01


@pytest.fixture
def cloud():
    """It has somebody else's untagged server and volume, which must come through untouched."""
    with closing(Cloud()) as cloud:
        cloud.theirs = {cloud.add("servers")["id"], cloud.add("volumes")["id"]}
        yield cloud
        assert cloud.theirs <= cloud.ids()


@pytest.fixture
def harness_for(cloud, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def make(driver=CloudDriver, intercept="url", needs_hangs=False, **settings):
        if not needs_hangs:  # on a busy machine, the call may then end before its request hangs
            monkeypatch.setattr(trials, "HANG_SECONDS", 0.05)
        config = configs.load(config_for(cloud, **settings), tmp_path, {"cloud": driver})
        return Harness(config, "p", intercept=intercept, clock=VirtualClock())

    return make


def failures(results):
    return {each.name: each.detail for each in results if each.outcome == "failed"}


def catch(harness, name):
    """Run one case, after those that the kit always runs first. Return it and the last case."""
    with harness:
        assert not failures(run_case(harness, x) for x in CASES[:2] if x is not BY_NAME[name])
        return run_case(harness, BY_NAME[name]), run_case(harness, CASES[-1])


def test_the_correct_driver_passes_within_what_the_kit_announced(harness_for, cloud):
    with harness_for(needs_hangs=True) as harness:
        notice = announce(harness)
        results = {each.name: each for each in run_all(harness)}
    assert not failures(results.values())
    assert {results[case.__name__].outcome for case in HTTP_CASES} == {"passed"}
    assert results["launch_survives_faults"].detail == (
        "tried 15 faults on POST /v1/servers, POST /v1/volumes, GET /v1/volumes"
    )
    assert "POST /v1/login" in results["listing_survives_faults"].detail
    assert results["other_labels_work"].detail == "tried plain"
    assert cloud.made <= harness.machines <= int(re.search(r"at most (\d+)", notice)[1])
    assert (harness.untried, cloud.ids()) == ([], cloud.theirs)


@pytest.mark.parametrize("habit", CORRECT)
def test_a_driver_with_a_safe_habit_raises_no_alarm(harness_for, cloud, habit):
    with harness_for(CORRECT[habit], labels={"small": {}}) as harness:
        results = [run_case(harness, case) for case in (*CASES[:2], *HTTP_CASES, CASES[-1])]
    assert [each for each in results if each.outcome != "passed"] == []
    assert cloud.ids() == cloud.theirs


@pytest.mark.parametrize("bug", BUGS)
def test_each_bug_is_named_and_what_it_leaks_is_removed(harness_for, cloud, bug, monkeypatch):
    driver, case, *words = BUGS[bug]
    if "fixed time-out" in bug:
        monkeypatch.setattr(driver_calls, "SLACK", 1.0)
    result, _ = catch(harness_for(driver, needs_hangs="hung" in words), case)
    assert result.outcome == "failed"
    assert [each for each in words if each not in result.detail] == [], result.detail
    assert TOKEN not in result.detail
    assert "hunter22" not in result.detail
    assert cloud.ids() == cloud.theirs


@pytest.mark.parametrize("bug", SEEN_WITHOUT_THE_RELAY)
def test_some_bugs_are_named_without_the_relay(harness_for, cloud, bug):
    driver, case, *words = BUGS[bug]
    result, last = catch(harness_for(driver, intercept=None), case)
    assert (result.outcome, words[-1] in result.detail) == ("failed", True)
    if cloud.ids() != cloud.theirs:
        assert "what POST /v1/volumes made may be left" in last.detail


def test_without_the_relay_the_summary_names_what_went_unseen(harness_for):
    with harness_for(intercept=None) as harness:
        results = list(run_all(harness))
    assert not failures(results)
    unseen = "\n".join(blind_spots(harness, results))
    for kind in ("first page only", "Stopped instances", "A 5xx or a 429", "doubles"):
        assert kind in unseen


def test_a_finding_names_the_line_that_sent_the_request(harness_for):
    result, _ = catch(harness_for(http_bugs.TAGS_AFTERWARDS), "launch_survives_faults")
    line = inspect.getsourcelines(http_bugs.tag_afterwards)[1] + 1
    assert f"from {http_bugs.__file__}:{line})" in result.detail


def test_an_error_in_a_library_is_placed_at_the_drivers_innermost_line(harness_for):
    def parse():
        return json.loads("{")

    driver = http_bugs.launcher(list_instances=lambda self: parse())
    with harness_for(driver) as harness:
        detail = run_case(harness, CASES[0]).detail
    first = parse.__code__.co_firstlineno
    assert detail.endswith(f"(at {__file__}:{first + 1}, from {__file__}:{first + 3})")


@pytest.mark.parametrize("room", [{"a": 0, "b": 9}, {"a": 1, "b": 2}])
def test_full_zones_raise_no_alarm(harness_for, cloud, room):
    cloud.room = room
    with harness_for(labels={"small": {}}) as harness:
        announce(harness)
        results = {each.name: each for each in run_all(harness)}
    assert not failures(results.values())
    assert (
        results["listings_are_complete"].detail
        == f"tried with {min(sum(room.values()), 5)} instances"
    )
    assert results["delete_survives_faults"].outcome == "passed"


def test_a_cloud_with_no_room_at_all_is_reported_once(harness_for, cloud):
    cloud.room = {"a": 0, "b": 0}
    with harness_for() as harness:
        (detail,) = failures(run_all(harness)).values()
    assert detail.startswith("no zone has capacity for small")


def test_the_providers_and_the_labels_limits_are_kept(harness_for, cloud):
    labels = {"small": {}, "never": {"limits": {"instances": 0}}}
    with harness_for(labels=labels, limits={"instances": 1}) as harness:
        assert announce(harness).endswith("up to 1 at a time")
        results = list(run_all(harness))
    assert (failures(results), cloud.most_at_once) == ({}, 1)
    assert any("the label never" in each for each in blind_spots(harness, results))


def test_the_kit_stops_at_the_number_that_it_announced(harness_for, cloud):
    with harness_for() as harness:
        harness.most_machines = 7
        assert not failures(run_all(harness))
    assert cloud.made == 7


def test_an_interrupted_run_says_what_is_left(harness_for, cloud, caplog):
    with suppress(KeyboardInterrupt), harness_for(BUGS["never deletes"][0], None) as harness:
        key = harness.launch(harness.spec())
        raise KeyboardInterrupt
    assert key in cloud.ids()
    assert f"{key} is still listed" in caplog.text


def test_instances_beyond_the_first_page_are_removed_without_the_relay(harness_for, cloud):
    cloud.page_size = 1
    with harness_for(BUGS["reads the first page only"][0], None, labels={"small": {}}) as harness:
        assert list(failures(run_all(harness))) == ["launched_is_listed"]
    assert cloud.ids() == cloud.theirs


@pytest.mark.parametrize(
    ("option", "cause"), [("uri", "there is no 'uri'"), ("password", "holds no http or https URL")]
)
def test_an_option_without_a_url_is_refused(harness_for, option, cause):
    with pytest.raises(ConfigError, match=cause):
        harness_for(intercept=option)


def test_the_command_announces_first_and_sums_up_last(cloud, tmp_path, monkeypatch):
    path = tmp_path / "nodeyard.yaml"
    path.write_text(json.dumps(config_for(cloud, {"small": {}})))
    buggy = type("Buggy", (BUGS["calls a 429 a rejection"][0], Quick), {})
    config = load_config(path, find_driver=lambda _: buggy)
    monkeypatch.setattr("nodeyard.config.loading.load_config", lambda _: config)
    monkeypatch.setattr(drivers, "interrupt_on_signals", lambda: None)
    monkeypatch.setattr(Harness, "take_over_logging", lambda _: None)
    done = CliRunner().invoke(drivers.app, ["check", "-c", str(path), "p", "--intercept", "url"])
    assert done.exit_code == 1
    assert re.search(r"(?s)at most \d+ machines.*FAIL  Faults.*429 not reported", done.output)
    assert f"The kit made {cloud.made} machines. It could not see:" in done.output


class TestFromPytest(DriverConformance):
    intercept = "url"

    @classmethod
    def setup_class(cls):
        cls.cloud = Cloud()
        cls.config, cls.drivers = config_for(cls.cloud, {"small": {}}), {"cloud": Quick}
        super().setup_class()

    @classmethod
    def teardown_class(cls):
        with closing(cls.cloud):
            super().teardown_class()
        assert cls._harness.traffic.writes
        assert not cls.cloud.ids()
