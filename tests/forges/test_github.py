"""The GitHub client, against the stand-in."""

from contextlib import closing

import pytest
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import rsa

from nodeyard.forges.base import ForgeOptions, NeedsOperator, RunnerBusy
from nodeyard.forges.github import GitHub as Forge
from nodeyard.forges.github_login import api_url
from nodeyard.sdk import DriverError, RateLimited
from tests.support.forges.github import GitHub


@pytest.fixture
def github():
    with closing(GitHub()) as stand_in:
        stand_in.poll_seconds = 0
        yield stand_in


def connect(github, memo=(), **options):
    options = ForgeOptions(**{"url": github.url, "token": github.token} | options)
    return Forge("small", options, "installation", dict(memo))


def read(forge, times=3):
    for _ in range(times):
        reading = forge.read(5, [])
        forge.acknowledge()
    return reading


@pytest.mark.parametrize(
    ("url", "api"),
    [
        ("https://github.com/acme", "https://api.github.com"),
        ("https://www.github.com/acme/app", "https://api.github.com"),
        ("https://acme.ghe.com/enterprises/acme", "https://api.acme.ghe.com"),
        ("http://git.example.com:8080/acme", "http://git.example.com:8080/api/v3"),
    ],
)
def test_the_api_is_found_from_the_url(url, api):
    assert api_url(url) == api


@pytest.mark.parametrize("path", ["acme", "acme/app", "enterprises/acme"])
def test_jobs_are_acquired_and_counted_and_the_scale_set_goes_last(github, path):
    forge = connect(github, url=f"{github.root}/{path}", group="large")
    for label in ("small", "small", "other"):
        github.queue(label)
    assert read(forge, 5).demand == 2
    assert [each["runnerGroupId"] for each in github.sets.values()] == [2]
    forge.close()
    assert (len(github.sets), github.sessions) == (1, {})
    connect(github, forge.memo).delete()
    assert github.sets == {}


def test_an_app_logs_in_and_expired_tokens_are_replaced(github):
    key = rsa.generate_private_key(65537, 2048)
    text = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()).decode()
    github.app_key, github.admin_seconds = key.public_key(), 30
    forge = connect(github, token=None, app={"id": "Iv1.app", "installation": 7, "key": text})
    read(forge)
    github.expire("queue")
    github.expire("service")
    github.queue("small")
    assert read(forge).demand == 1
    with pytest.raises(NeedsOperator, match="check the app's `id`, `installation` and `key`"):
        read(connect(github, token=None, app={"id": "Iv1.app", "installation": 8, "key": text}))


def test_a_wrong_token_and_a_missing_permission_name_their_cures(github):
    with pytest.raises(NeedsOperator, match="does not accept the pool's `token`"):
        read(connect(github, token="wrong"))
    with pytest.raises(NeedsOperator, match="needs the scope admin:org"):
        read(connect(github, token=github.issue("reader")))


def test_a_session_conflict_is_quoted_and_only_our_own_session_is_ended(github):
    read(killed := connect(github))
    with pytest.raises(NeedsOperator, match="RunnerScaleSetSessionConflictException"):
        read(other := connect(github))
    other.delete()
    assert (len(github.sets), len(github.sessions)) == (1, 1)
    assert read(connect(github, killed.memo)).demand == 0


@pytest.mark.parametrize("answer", [(200, None), (404, {"message": "not found"}), (503, None)])
def test_polling_resumes_after_an_outage_with_the_same_scale_set(github, answer):
    forge = connect(github)
    github.queue("small")
    read(forge)
    before = list(github.sets)
    github.interfere = lambda method, path: answer
    for _ in range(2):
        with pytest.raises(DriverError):
            read(forge)
    github.interfere = lambda method, path: None
    assert (read(forge).demand, list(github.sets)) == (1, before)


def test_a_message_that_was_not_acknowledged_comes_again(github):
    forge = connect(github)
    github.queue("small")
    read(forge, 2)
    assert [forge.read(5, []).demand for _ in range(2)] == [1, 1]


def test_a_runner_is_removed_by_id_or_by_name_unless_it_has_a_job(github):
    read(forge := connect(github))
    one, _ = forge.register("one"), forge.register("two")
    github.runners[int(one.id)].job = github.queue("small")
    with pytest.raises(RunnerBusy):
        forge.remove("one", one.id, None)
    github.runners[int(one.id)].job = None
    for name, runner_id in [("one", one.id), ("two", None)] * 2:
        forge.remove(name, runner_id, None)
    assert github.runners == {}
    assert not forge.look_up(one.id).is_registered


def test_a_rate_limit_is_reported_and_an_echoed_token_is_blanked(github):
    github.interfere = lambda method, path: (403, {"message": f"rate limit of {github.token}"})
    with pytest.raises(RateLimited, match=r"rate limit of \*\*\*$") as raised:
        read(connect(github))
    assert raised.value.retry_after == 60


def test_a_job_that_is_offered_to_a_pool_with_no_capacity_is_acquired_later_by_any_server(github):
    read(first := connect(github))
    job = github.queue("small")
    assert first.read(0, []).demand == 0
    first.acknowledge()
    assert job.state == "queued"
    assert read(second := connect(github, first.memo)).demand == 1
    assert "offered" not in second.memo


def test_a_failing_acquisition_is_reported_and_tried_again_and_holds_up_no_other_news(github):
    forge, ours = connect(github), github.queue("small")
    read(forge)
    github.interfere = lambda method, path: (500, None) if path.endswith("acquirejobs") else None
    github.queue("small")
    assert read(forge, 1).fault is None
    github.requeue(ours)
    reading = read(forge)
    assert reading.demand == 0
    assert "acquirejobs gave status 500" in reading.fault
    github.interfere = lambda method, path: None
    reading = read(forge)
    assert (reading.demand, reading.fault) == (2, None)


def test_jobs_that_are_assigned_without_an_offer_count_also_after_they_are_requeued(github):
    github.assigns_directly = True
    jobs = [github.queue("small") for _ in range(7)]
    forge = connect(github)
    assert read(forge).demand == 5
    github.requeue(jobs[0])
    reading = forge.read(5, [])
    assert (reading.demand, reading.builds) == (5, {})
    assert not any(path.endswith("acquirejobs") for _, path in github.requests)


def test_a_message_of_an_unknown_type_is_acknowledged_whatever_its_body(github):
    read(forge := connect(github))
    message = {"messageId": 99, "messageType": "News", "body": "not JSON"}
    github.interfere = lambda method, path: (200, message) if method == "GET" else None
    assert read(forge, 1).demand == 0
    assert github.requests[-1][1].endswith("/messages/99")


def test_a_runner_of_another_scale_set_is_not_removed_by_its_name(github):
    read(other := connect(github, group="large"))
    other.register("one")
    read(forge := connect(github))
    forge.remove("one", None, None)
    assert len(github.runners) == 1
    two = {"count": 2, "value": [{"id": 1}, {"id": 2}]}
    github.interfere = lambda method, path: (200, two)
    with pytest.raises(DriverError, match="found 2 with one name"):
        other.remove("one", None, None)
