"""Fail-over, credentials and bad answers, on the stand-in."""

import logging
import ssl
import subprocess
from contextlib import closing

import pytest
import requests

from nodeyard.sdk import AuthFailed, DriverError, RateLimited, Refusal, Rejected
from tests.support.mesos import PASSWORD, StandIn
from tests.support.mesos.driving import MesosSimulation
from tests.support.mesos.marathon_api import error_page
from tests.support.mesos.server import Response
from tests.support.mesos.standin import basic

pytest_plugins = ["tests.support.mesos.driving"]


def always(response):
    return lambda request, serve: response


def after_a_post(reply):
    """Carry every request out, but answer a POST with what `reply` returns."""

    def meddle(request, serve):
        response = serve()
        return reply() if request.method == "POST" else response

    return meddle


def failure_of(call):
    with pytest.raises(DriverError) as caught:
        call()
    return caught.value


# Marathon's servers


@pytest.mark.parametrize(
    "answer",
    [
        None,
        error_page(502, "Connection to leader refused."),
        Response(503, {"message": "timed out"}),
        Response(200, "<html>Please log in</html>"),
    ],
    ids=["hangs up", "502", "503", "not JSON"],
)
def test_a_server_in_trouble_is_passed_over_and_then_left_alone(mesos, reach_mesos, answer):
    mesos.marathons[0].meddle = always(answer)
    provider = reach_mesos()
    provider.remove(provider.started())
    assert mesos.contents() == []
    assert len(mesos.marathons[0].requests) == 1


def test_a_post_goes_to_the_next_server_if_the_first_takes_no_connection(mesos, reach_mesos):
    def go_down(request, serve):
        if request.path == "/v2/deployments":
            mesos.marathons[0].down()
        return serve()

    mesos.marathons[0].meddle = go_down
    assert reach_mesos().started()
    assert [str(each) for each in mesos.marathons[1].requests[:2]] == [
        "GET /v2/info",
        "POST /v2/apps",
    ]


@pytest.mark.parametrize(
    "answer",
    [
        None,
        error_page(502, "Connection to leader refused."),
        Response(503, {"message": "timed out"}),
        Response(201, "{"),
        Response(201, "{}", {"Content-Length": 99}),
        Response(302, "", {"Location": "/login"}),
        Response(409, {"message": "An app with id [/nodeyard/x] already exists."}),
    ],
    ids=["hangs up", "502", "503", "not JSON", "cut short", "302", "sent twice by a proxy"],
)
def test_a_post_that_may_have_arrived_is_not_repeated(mesos, reach_mesos, answer):
    mesos.marathons[0].meddle = after_a_post(lambda: answer)
    provider = reach_mesos()
    assert not isinstance(failure_of(provider.launch), Refusal)
    assert len(mesos.requests("POST")) == len(provider.listing().ours) == 1


def test_a_post_that_times_out_is_not_repeated(mesos, reach_mesos):
    first, provider = mesos.marathons[0], reach_mesos()
    context = provider.driver.context

    def hang_on_the_post(request, serve):
        if request.method == "POST":
            first.closing.wait()
        elif request.path == "/v2/deployments":
            mesos.cluster.clock.advance(context.call_timeout - 0.05)
        return serve()

    first.meddle = hang_on_the_post
    error = failure_of(provider.launch)
    assert not isinstance(error, Refusal)
    assert f"{first.url}: no answer: timed out" in str(error)
    assert mesos.marathons[1].requests == []
    provider.listing()
    assert mesos.marathons[1].requests


def test_a_lost_reply_ends_in_adoption(mesos, tmp_path):
    mesos.marathons[0].meddle = after_a_post(lambda: None)
    simulation = MesosSimulation(mesos, tmp_path)
    simulation.active()
    assert len(simulation.kinds("node.adopted")) == len(mesos.requests("POST")) == 1


def test_when_all_are_down_each_cause_is_given_and_no_launch_is_in_doubt(mesos, reach_mesos):
    first, second = mesos.marathons
    first.down()
    mesos.marathon_has_leader = False
    error = failure_of(reach_mesos().launch)
    assert isinstance(error, Refusal)
    assert str(error) == (
        f"Marathon is unavailable ({first.url}: cannot connect: Connection refused; "
        f"{second.url}: HTTP 502: HTTP ERROR 502 Could not determine the current leader)"
    )


def test_a_failure_before_the_post_leaves_no_doubt(mesos, reach_mesos):
    provider = reach_mesos()
    provider.listing()
    mesos.marathon_has_leader = False
    assert isinstance(failure_of(provider.launch), Refusal)
    assert mesos.requests("POST") == []


def test_a_server_that_fails_before_it_is_sent_the_post_leaves_no_doubt(mesos, reach_mesos):
    first, second = mesos.marathons
    provider = reach_mesos()
    provider.listing()
    first.meddle = lambda request, serve: first.down() or serve()
    second.meddle = always(None)
    assert isinstance(failure_of(provider.launch), Refusal)
    assert [str(each) for each in second.requests] == ["GET /v2/info"]


def test_the_cause_is_kept_when_time_runs_out(mesos, reach_mesos):
    mesos.marathons[0].meddle = lambda request, serve: mesos.cluster.clock.advance(60)
    message = str(failure_of(reach_mesos().listing))
    assert f"{mesos.marathons[0].url}: no answer" in message
    assert message.endswith("then the call passed its deadline")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({}, "has no `apps`"),
        ([], "has no `apps`"),
        ({"apps": None}, r"is not as expected \(the whole"),
        ({"apps": [{"id": "/nodeyard/a"}]}, r"is not as expected \(0.instances"),
    ],
)
def test_an_odd_answer_is_never_an_empty_listing(mesos, reach_mesos, body, cause):
    for server in mesos.marathons:
        server.meddle = lambda request, serve: (
            Response(200, body) if request.path == "/v2/apps" else serve()
        )
    with pytest.raises(DriverError, match=cause):
        reach_mesos().listing()


def test_an_answer_has_a_limit(reach_mesos, monkeypatch):
    monkeypatch.setattr("nodeyard_mesos.transport.MOST_BYTES", 10)
    with pytest.raises(DriverError, match="its answer is over"):
        reach_mesos().listing()


def test_a_wrong_path_is_named(mesos, reach_mesos):
    provider = reach_mesos(options={"marathon": {"servers": f"{mesos.marathons[0].url}/ui"}})
    with pytest.raises(Rejected, match="Marathon answered HTTP 404"):
        provider.listing()


# Rate and time


def test_every_request_takes_a_turn_and_gets_the_time_that_is_left(mesos, reach_mesos, monkeypatch):
    made, send, clock = [], requests.Session.request, mesos.cluster.clock

    def watched(session, method, url, **how):
        made.append((clock.monotonic(), *how["timeout"]))
        return send(session, method, url, **how)

    monkeypatch.setattr(requests.Session, "request", watched)
    mesos.marathons[0].down()
    mesos.leading_master = mesos.masters[1]
    provider, began = reach_mesos(rate="1/s"), clock.monotonic()
    with provider.driver.context.deadline(50):
        provider.remove(provider.started())
        provider.quota()
    assert len(made) == 1 + sum(len(each.requests) for each in (*mesos.marathons, *mesos.masters))
    assert made == [(began + turn, 5, 50 - turn) for turn in range(len(made))]


@pytest.mark.parametrize(
    ("keywords", "request_made"),
    [
        ({"options": {"marathon": {"password": "wrong"}}}, "GET"),
        ({"label": {"constraints": [["rack", "LIKE", "r["]]}}, "POST"),
    ],
    ids=["wrong password", "refused app"],
)
def test_bad_input_backs_off(mesos, tmp_path, keywords, request_made):
    simulation = MesosSimulation(mesos, tmp_path, **keywords, **{"launch-retries": 1000})
    simulation.lease()
    simulation.run(120)
    assert 3 <= len(mesos.requests(request_made)) <= 10


def test_a_429_pauses_the_provider(mesos, reach_mesos):
    mesos.marathons[0].meddle = always(Response(429, "", {"Retry-After": "7"}))
    error = failure_of(reach_mesos().listing)
    assert (type(error), error.retry_after) == (RateLimited, 7)


# Credentials


@pytest.mark.parametrize("service", ["marathon", "mesos"])
def test_a_wrong_password_is_named(reach_mesos, service):
    provider = reach_mesos(options={service: {"password": "wrong"}})
    with pytest.raises(AuthFailed, match=f"{service.title()} refused the credentials"):
        provider.quota()


def test_a_token_is_sent_as_dcos_wants_it_whatever_is_in_netrc(
    mesos, reach_mesos, tmp_path, monkeypatch
):
    (tmp_path / "netrc").write_text("default login other password other")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    mesos.marathon_login = "token=abc.def"
    login = {"username": None, "password": None, "token": "abc.def"}
    assert reach_mesos(options={"marathon": login}).started()


def test_a_password_need_not_be_ascii(mesos, reach_mesos):
    mesos.marathon_login = basic("yard", "пароль")
    assert reach_mesos(options={"marathon": {"password": "пароль"}}).started()


def test_a_policys_403_is_no_lack_of_capacity(mesos, reach_mesos):
    mesos.marathons[0].meddle = lambda request, serve: (
        Response(403, {"message": "Not Authorized"}) if request.method == "POST" else serve()
    )
    with pytest.raises(Rejected, match="HTTP 403: Not Authorized"):
        reach_mesos().launch()


def test_credentials_that_a_server_echoes_are_blanked_out(mesos, reach_mesos, caplog):
    caplog.set_level(logging.DEBUG)
    mesos.marathons[0].meddle = lambda request, serve: Response(
        400, f"{request.headers['Authorization']} means {PASSWORD}"
    )
    provider = reach_mesos()
    assert provider.redact(str(failure_of(provider.listing))).endswith("Basic *** means ***")
    assert PASSWORD not in caplog.text


def test_a_certificate_must_be_trusted(mesos, reach_mesos, tmp_path):
    make = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    files = "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out ca.pem"
    subprocess.run(f"{make} {files}".split(), cwd=tmp_path, check=True, capture_output=True)
    for server in mesos.marathons:
        server.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        server.tls.load_cert_chain(tmp_path / "ca.pem", tmp_path / "key.pem")
    with pytest.raises(Refusal, match=r"cannot connect: .*certificate verify failed"):
        reach_mesos().listing()
    with pytest.raises(Refusal, match=r"the `ca-file` of Marathon, .*typo.pem, is not a file"):
        reach_mesos(options={"marathon": {"ca-file": "typo.pem"}}).listing()
    assert mesos.requests() == []
    assert reach_mesos(options={"marathon": {"ca-file": "ca.pem"}}).started()


# Mesos's masters


def test_a_followers_redirect_leads_to_the_leader_with_the_credentials(mesos, reach_mesos):
    mesos.leading_master = mesos.masters[2]
    assert reach_mesos().quota().limits == {"cores": 100}
    assert [len(master.requests) for master in mesos.masters] == [1, 0, 2]


def test_a_leader_that_is_not_in_the_config_gets_no_request(mesos, reach_mesos):
    follower, mesos.leading_master, _ = mesos.masters
    provider = reach_mesos(options={"mesos": {"servers": follower.url}})
    cause = f"redirects to {mesos.leading_master.address}, which is not in `servers`"
    assert cause in str(failure_of(provider.quota))
    assert mesos.leading_master.requests == []


def test_a_leader_is_found_under_another_name(mesos, reach_mesos):
    mesos.leading_master = mesos.masters[1]
    servers = [f"http://localhost:{master.port}" for master in mesos.masters]
    assert reach_mesos(options={"mesos": {"servers": servers}}).quota().limits == {"cores": 100}


def test_the_last_quota_serves_while_mesos_has_no_leader(mesos, reach_mesos):
    provider = reach_mesos()
    provider.quota()
    mesos.leading_master = None
    quota = provider.quota()
    assert quota.limits == {"cores": 100}
    assert "HTTP 503: No leader elected" in quota.stale


# Where the instances are


def test_servers_can_be_replaced_under_live_nodes_but_the_group_cannot(mesos, reach_mesos):
    first, second = (
        reach_mesos(options={"marathon": {"servers": server.url}}) for server in mesos.marathons
    )
    instance = first.started()
    assert second.instance(instance.id) == instance
    assert first.driver.location() == second.driver.location()
    assert reach_mesos(options={"group": "/other"}).driver.location() != first.driver.location()


def test_another_marathon_is_not_used_while_the_first_has_apps(mesos, reach_mesos):
    provider = reach_mesos()
    instance = provider.started()
    with closing(StandIn(mesos.cluster.clock)) as other:
        moved = reach_mesos(to=other)
        for call in (moved.listing, moved.launch):
            assert f"apps are on {mesos.marathon.framework_id}" in str(failure_of(call))
        assert {str(request) for request in other.requests()} == {"GET /v2/info"}

        provider.remove(instance)
        provider.listing()
        assert moved.started()


def test_a_marathon_that_is_swapped_behind_its_url_is_noticed(mesos, reach_mesos):
    provider = reach_mesos()
    provider.started()
    mesos.marathon.apps, mesos.marathon.framework_id = {}, "another"
    with pytest.raises(DriverError, match="it is the framework another"):
        provider.listing()
