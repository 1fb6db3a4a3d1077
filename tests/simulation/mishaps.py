"""What operators do by mistake, or have to do after a disaster."""

import dataclasses
from contextlib import suppress

from nodeyard.engine.state.calls import Observe, Remove
from nodeyard.engine.state.errors import Refused
from nodeyard.runtime.coordinator import Coordinator
from nodeyard.runtime.drivers.factory import DriverFactory
from nodeyard.store.memory import MemoryStore
from tests.simulation.server import Unanswered
from tests.support.simulation import Directory

_COPY_ROUNDS, _ROUND_SECONDS = 60, 10


class Mishaps:
    def __init__(self, server, witness, actions):
        self.server, self.witness, self.actions = server, witness, actions
        self.world, self.random = server.world, server.random
        self._backup = None

    def choices(self):
        """Return the mishaps that this world has, each with its weight."""
        by_name = {
            "reloads": {self.edit_config: 2},
            "cut-off-configs": {self.cut_off_config: 1.5},
            "renames": {self.rename_provider: 1},
            "restores": {
                self.back_up_or_restore: 3,
                self.restore_after_a_long_renewal: 1,
                self.actions.confirm: 1,
            },
            "copies": {self.start_a_copy: 1},
        }
        on = (mishaps for name, mishaps in by_name.items() if self.world.has(name))
        return {mishap: weight for mishaps in on for mishap, weight in mishaps.items()}

    def edit_config(self):
        config = self.world.edited_config()
        limits = {name: each["limits"] for name, each in config["providers"].items()}
        self._put_in_force(config, f"{list(config)}, {limits}")

    def cut_off_config(self):
        if self.server.config.providers:  # reading the same file again changes nothing
            self.server.tell("cut_off")
        self._put_right_in(self.random.choice([0, 20, 280, 400]))
        self._put_in_force({"providers": {}, "labels": {}}, "a config that ends at `providers:`")

    def rename_provider(self):
        """The operator then forgets its nodes, as the alarm suggests."""
        name = self.random.choice(self.world.names)
        self._put_right_in(self.random.choice([100, 400]))
        self._put_in_force(self.world.renamed_config([name]), f"{name} renamed", reloads=0)
        self.server.run(self.random.choice([0, 20]))
        self.actions.forget_the_missing()

    def back_up_or_restore(self):
        server = self.server
        if self._backup is None:
            self._log("a backup is made")
            self._backup = server.backup(), {}, set(server.state.nodes)
            server.tell("backing_up", self._backup[1])
            return
        (items, memo, nodes), self._backup = self._backup, None
        # With a snapshot of the whole disk, only the providers can give the restore away.
        is_noticed = self.witness.restore_is_noticed = self.random.random() < 0.6
        self._log(f"the backup is {'imported' if is_noticed else 'restored with the whole disk'}")
        server.stop()
        server.put_back(items, noticed=is_noticed)
        self.witness.restored_nodes |= nodes
        server.tell("restored", memo)
        server.tell("ordering", "reload")  # the config may have changed since
        server.clock.advance(self.random.choice([0, 30]))
        server.start()

    def restore_after_a_long_renewal(self):
        """With no launch after the backup, no stray can give the restore away."""
        lease = self.actions.lease(ttl=30)
        self.server.run(15)
        self.undo_by_restore(lambda: self.actions.renew(lease, 2000))

    def undo_by_restore(self, action):
        self._backup = None
        self.back_up_or_restore()
        action()
        self.back_up_or_restore()

    def start_a_copy(self):
        """Run a second server on a copy of the store, which no holder knows of."""
        self._log("a server is started on a copy of the state directory")
        server, store = self.server, MemoryStore()
        store.items, store.fingerprint = server.backup(), "a copy"
        place = {"state_dir": server.config.settings.state_dir.with_name("copy")}
        config = dataclasses.replace(
            server.config, settings=server.config.settings.model_copy(update=place)
        )
        factory = DriverFactory(server.clock, spawn=lambda task: task())
        copy = Coordinator(config, store, factory, lambda: "copy", Directory())
        self._run_copy(copy, [], _COPY_ROUNDS)

    def _run_copy(self, copy, results, rounds):
        batch = copy.run_batch(lambda state: [copy.report(*each) for each in results])
        # Its launches are left out, so that the harm to look for is what it deletes.
        calls = (call for call in batch.calls if isinstance(call, Observe | Remove))
        results = [(call, copy.performer(call).perform(call)) for call in calls]
        if rounds:
            self.server.later(_ROUND_SECONDS, lambda: self._run_copy(copy, results, rounds - 1))

    def _put_in_force(self, config, what, reloads=0.7):
        is_reload = self.random.random() < reloads
        self._log(f"{'a reload' if is_reload else 'a restart'} with {what}")
        self.server.tell("ordering", "reload")
        if is_reload:
            self.server.reload(config)
        else:
            self.server.edit(config)
            self.server.restart()

    def _put_right_in(self, seconds):
        def put_right():
            if not self.server.calm:
                with suppress(Refused, Unanswered):
                    self._put_in_force(self.world.config(), "the whole config", reloads=1)

        self.server.later(seconds, put_right)

    def _log(self, text):
        self.server.log(f"MISHAP: {text}")
