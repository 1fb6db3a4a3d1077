"""`reload`, `events --follow`, `token rotate`, `label list` and the log as JSON."""

import json
import signal

from nodeyard.client import Client
from tests.support.processes import eventually, nodeyard


def cloud(**labels):
    return {"driver": "fake", "limits": {"instances": 4}, "labels": labels}


def test_a_reload_says_what_changes_and_a_dry_run_changes_nothing(yard):
    providers = {"east": cloud(small={}, large={"cores": 4}), "west": cloud(gpu={})}
    client = yard.configure(providers, labels={"small": {"min-ready": 2}}).start().client
    client.acquire({"gpu": 4})
    waiting = client.create_lease("gpu")
    eventually(lambda: client.status().nodes["ready"] == 2)
    assert "Nothing in it has changed" in yard.cli("reload").stdout
    east = cloud(small={"cores": 2}, large={"cores": 4}) | {"launch-timeout": "20m"}
    yard.configure({"east": east}, labels={"small": {"min-ready": 2}})
    lines = [" ".join(line.split()) for line in yard.cli("reload", "--dry-run").stdout.splitlines()]
    assert lines == [
        f"The server would accept {yard.config}.",
        "",
        "KEY CHANGE FROM TO",
        "providers.east.labels.small.cores changed (default) 2",
        "providers.east.launch-timeout changed (default) 20m",
        "providers.west removed - -",
        "",
        "The server would:",
        "replace 2 unused small nodes on east, because the label has changed",
        "drain provider west: delete 0 unused nodes, and keep 4 nodes in use until released",
        "refuse 1 waiting lease after five minutes: no provider makes the label 'gpu'; "
        "the choices are large, small",
    ]
    assert [each.state for each in client.providers()] == ["ok", "ok"]
    assert client.get_lease(waiting.id).reason == "waiting for capacity"
    assert len(yard.json("reload")["changes"]) == 3
    assert {each.name: each.state for each in client.providers()}["west"] == "draining"


def test_a_refused_reload_fails_and_only_a_real_one_raises_the_alarm(yard):
    client = yard.fake().start().client
    yard.listen = "127.0.0.1:1"
    yard.fake()
    said = yard.cli("reload", "--dry-run", status=1).stderr
    assert "a reload would be refused: changing listen needs a restart" in said
    assert client.status().alarms == []
    assert "the last good one stays in force" in yard.cli("reload", status=1).stderr
    assert [alarm.code for alarm in client.status().alarms] == ["bad-config"]


def test_a_changed_secret_is_reported_without_its_value(yard):
    def configure(secret):
        hook = {"url": "http://127.0.0.1:1/", "secret": secret, "events": ["stack.*"]}
        return yard.configure({"east": cloud(small={})}, webhooks={"chat": hook})

    configure("the first of two secrets").start()
    configure("the second of two secrets")
    change = {"key": "webhooks.chat.secret", "action": "changed", "old": None, "new": None}
    assert yard.json("reload")["changes"] == [change]


def test_the_log_is_json_by_a_config_key_and_users_text_stays_in_its_field(yard):
    client = yard.configure({"east": cloud(small={})}, **{"log-format": "json"}).start().client
    lease = client.acquire("small")
    reason = 'a "quote",\na new line and \x1b[2J'
    client.hold_node(lease.nodes[0].id, reason=reason)
    eventually(lambda: "node.held" in yard.log)
    lines = [json.loads(line) for line in yard.log.splitlines() if not line.startswith("Sign in")]
    assert all({"time", "level", "message"} <= line.keys() for line in lines)
    (held,) = (line for line in lines if line.get("event") == "node.held")
    assert (held["message"], held["lease"], held["actor"]) == (reason, lease.id, "admin")


def test_following_events_shows_each_once_and_only_the_tenants_own_across_a_restart(yard):
    secret = yard.fake().start().new_token("ci", tenant="red")
    with Client(yard.url, secret) as red:
        first = red.acquire("small").id
        follower = yard.spawn("--token", secret, "events", "--follow", "--json")
        seen = [json.loads(follower.stdout.readline())]
        yard.client.acquire("small")
        yard.kill()
        yard.restart()
        red.release(first)
        while seen[-1]["kind"] != "node.gone":
            seen.append(json.loads(follower.stdout.readline()))
        assert seen == [event.json for event in red.events()]
    follower.send_signal(signal.SIGINT)
    assert (follower.wait(), follower.stderr.read()) == (130, b"")


def test_a_rotated_token_has_two_secrets_for_the_overlap(yard):
    first = yard.fake().start().new_token("ci", tenant="red", ttl="30d")

    def works(secret):
        return yard.http.get("/v1/whoami", headers={"Authorization": f"Bearer {secret}"}).is_success

    rotated = yard.cli("token", "rotate", "ci", "--overlap", "2h")
    second = rotated.stdout.strip()
    assert "the old one stops working in 1h59m" in rotated.stderr.replace("2h", "1h59m")
    yard.kill()
    yard.restart()
    assert (works(first), works(second)) == (True, True)
    assert "OLD SECRET EXPIRES" in yard.cli("token", "list").stdout
    third = yard.json("token", "rotate", "ci", "--overlap", "0s")["token"]
    assert (works(first), works(second), works(third)) == (False, False, True)
    said = nodeyard("--url", yard.url, "--token", second, "whoami", status=1).stderr
    assert "token ci has been rotated" in said
    yard.cli("token", "revoke", "ci")
    assert not works(third)


def test_a_user_lists_the_labels_that_they_may_ask_for(yard):
    providers = {
        "east": cloud(small={}, large={"cores": 4, "memory": "8GiB"}, secret={}),
        "closed": cloud(small={}) | {"admins-only": True},
    }
    tenants = {"red": {"labels": ["small", "large"], "limits": {"cores": 9}}}
    labels = {"large": {"description": "For link steps", "min-ready": 1}}
    secret = (
        yard.configure(providers, tenants=tenants, labels=labels)
        .start()
        .new_token("ci", tenant="red")
    )
    eventually(lambda: yard.client.status().nodes["ready"])

    def available(token):
        listed = yard.json("--token", token, "label", "list")["items"]
        return {label["name"]: label["available"] for label in listed}

    assert available(secret) == {"large": 2, "small": 4}
    assert available(yard.token) == {"large": 4, "secret": 4, "small": 8}
    row = yard.cli("--token", secret, "label", "list").stdout.splitlines()[1]
    assert " ".join(row.split()) == "large 4 cores, 8GiB memory east 1 2 For link steps"
    yard.client.acquire({"secret": 4})
    assert available(secret) == {"large": 0, "small": 0}
    assert (
        "0 (east: it has no free capacity)" in yard.cli("--token", secret, "label", "list").stdout
    )
