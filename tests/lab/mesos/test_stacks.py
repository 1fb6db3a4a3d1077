"""A real server keeps a stack whole on the stand-in for Mesos and Marathon."""

from contextlib import closing

from nodeyard.testing import Server
from tests.support.mesos import StandIn
from tests.support.mesos.driving import section
from tests.support.processes import eventually

SETTINGS = {
    "poll-interval": "0.05s",
    "idle-poll-interval": "0.2s",
    "placement": {"dead-after": "0.2s"},
}
STACK = {
    "name": "shop",
    "strategy": "pack",
    "nodes": {"db": {"label": "small", "count": 2}},
    "groups": {"apart": {"type": "diversity", "level": "rack", "members": ["db"]}},
}


def test_a_member_comes_back_in_its_rack_and_its_old_task_ends_when_the_agent_returns():
    def running_on():
        with mesos.now():
            return [task.agent for task in mesos.cluster.tasks]

    with closing(StandIn()) as mesos:
        mesos.cluster.add_agent(rack="r1")
        mesos.cluster.add_agent(rack="r2")
        given = section(mesos, options={"inventory": True}, **SETTINGS)
        with Server({"providers": {"mesos": given}}) as server:
            server.client.apply_stack(STACK)
            eventually(lambda: server.client.get_stack("shop").state == "ready")
            dead, other = running_on()
            assert dead.attributes["rack"] != other.attributes["rack"]

            dead.reachable = False
            try:
                eventually(lambda: len(running_on()) == 3)
            finally:
                dead.reachable = True
            eventually(lambda: dead not in running_on())
            kept, new = running_on()
            assert (kept, new.attributes) == (other, dead.attributes)
        assert mesos.contents() == []
