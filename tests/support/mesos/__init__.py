"""A stand-in for Mesos and Marathon, written from their source. Neither can run in the tests.

`cluster` and `marathon` are the model, the two `_api` modules give it their routes, `mesos_state`
writes the master's view, and `server` puts the routes on loopback, with a network's faults.
"""

from tests.support.mesos.standin import PASSWORD, StandIn

__all__ = ["PASSWORD", "StandIn"]
