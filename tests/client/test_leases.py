"""The Python client, against a real server on the fake driver."""

import socket
import threading
from datetime import timedelta

import pytest

from nodeyard.client import APIError, BadConfig, Client, LeaseFailed, LeaseLost, Unreachable
from tests.support.processes import PATIENCE, eventually

pytestmark = pytest.mark.slow


def test_a_lease_is_renewed_in_the_background_and_released_even_after_an_error(yard):
    client = yard.fake().start().client
    ids = []

    def work():
        with client.lease("small", ttl=timedelta(seconds=6)) as lease:
            ids.append(lease.id)
            first = client.get_lease(lease.id).expires_at
            eventually(lambda: client.get_lease(lease.id).expires_at > first + timedelta(seconds=3))
            assert (lease.node.state, lease.lost) == ("in-use", False)
            raise KeyError("the job failed")

    with pytest.raises(KeyError):
        work()
    assert client.get_lease(*ids).state == "released"
    eventually(lambda: not yard.instances())


def test_a_lost_lease_is_logged_at_once_and_raised_at_the_end(yard, caplog):
    client = yard.fake().start().client

    def work():
        with client.lease({"small": 2}, ttl="6s") as lease:
            yard.instances()[0].unlink()
            eventually(lambda: caplog.records)
            assert lease.lost

    with pytest.raises(LeaseLost, match="its instance vanished"):
        work()
    assert [record.levelname for record in caplog.records] == ["ERROR"]
    eventually(lambda: not yard.instances())


def test_a_holder_who_lost_one_node_goes_on_renewing_the_others(yard):
    client, losses = yard.fake().start().client, []

    def work():
        with client.lease({"small": 3}, ttl="6s", on_lost=losses.append) as lease:
            yard.instances()[0].unlink()
            eventually(lambda: losses)
            first = client.get_lease(lease.id).expires_at
            eventually(lambda: client.get_lease(lease.id).expires_at > first + timedelta(seconds=6))
            now = client.get_lease(lease.id)
            assert (len(now.lost_nodes), len(now.nodes), len(yard.instances())) == (1, 2, 2)

    with pytest.raises(LeaseLost, match="its instance vanished"):
        work()
    assert len(losses) == 1


def test_a_loss_between_two_renewals_is_still_raised(yard):
    client, losses = yard.fake().start().client, []
    with (
        pytest.raises(LeaseLost, match="is released"),
        client.lease("small", on_lost=losses.append) as lease,
    ):
        client.release(lease.id)
    assert len(losses) == 1


def test_a_holder_and_a_waiter_ride_out_a_crash_of_the_server(yard):
    client = yard.fake(limits={"instances": 1}).start().client
    waiting, served = threading.Event(), []
    waiter = threading.Thread(
        target=lambda: served.append(client.acquire("small", on_wait=lambda _: waiting.set()))
    )
    with client.lease("small", ttl="6s") as lease:
        waiter.start()
        assert waiting.wait(PATIENCE)
        yard.kill()
        after_restart = yard.restart().client.get_lease(lease.id).expires_at
        eventually(lambda: client.get_lease(lease.id).expires_at != after_restart)
    waiter.join(PATIENCE)
    assert [each.state for each in served] == ["active"]


def test_a_holder_says_when_it_cannot_renew_and_finds_a_server_that_moved(yard, caplog):
    yard.fake().start()
    with Client.from_config(yard.config) as client, client.lease("small", ttl="6s") as lease:
        yard.kill()
        eventually(lambda: [record.levelname for record in caplog.records] == ["WARNING", "ERROR"])
        yard.start()  # on another port
        assert client.get_lease(lease.id).state == "active"
    with pytest.raises(BadConfig, match="cannot be read"):
        Client.from_config(yard.directory / "missing.yaml")


def test_a_lease_that_is_never_served_raises_with_the_cause(yard):
    client = (
        yard.fake(options={"faults": {"boot-failure": 1}}, **{"launch-retries": 0}).start().client
    )
    with pytest.raises(LeaseFailed, match="the server failed to boot"), client.lease("small"):
        pytest.fail("the block must not run")
    with pytest.raises(APIError, match="did you mean 'small'") as refusal:
        client.create_lease("smal")
    assert (refusal.value.code, refusal.value.status) == ("unservable", 422)


def test_the_client_moves_on_from_a_server_that_is_down_and_keeps_ids_as_text(yard):
    yard.fake().start()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        dead = f"http://127.0.0.1:{closed.getsockname()[1]}"
        with Client(dead, yard.token) as client, pytest.raises(Unreachable, match=dead):
            client.status()
        with Client(f"{dead}, {yard.url}/", yard.token) as client:
            lease = client.acquire("small")
            for sly in (f"{lease.id}?x", f"{lease.id}#", f"x/../{lease.id}", "..", ""):
                with pytest.raises(APIError) as refusal:
                    client.release(sly)
                assert refusal.value.code == "not-found"
            assert client.get_lease(lease.id).state == "active"


def test_lists_follow_every_page(yard):
    client = yard.fake().start().client
    client.acquire({"small": 350})
    numbers = [event.id for event in client.events()]
    assert len(numbers) > 1000
    assert numbers == list(range(1, len(numbers) + 1))
    assert [event.id for event in client.events(newest_first=True)] == numbers[::-1]
