"""A stand-in for what runs on the nodes: the jobs' commands, and their spool directories."""

from dataclasses import dataclass

_KILLED = 137


@dataclass(frozen=True)
class Command:
    seconds: float
    status: int
    on_sigterm: int | None
    """The status that it then exits with, or None if it ignores the signal."""


class Process:
    def __init__(self, server, command):
        self._server, self._command = server, command
        self._ends_at, self._status = server.now + command.seconds, command.status
        self.was_stopped = False

    @property
    def status(self):
        """None while it runs."""
        return self._status if self._server.now >= self._ends_at else None

    def exit(self, status):
        self._ends_at, self._status = self._server.now, status

    def stop(self, force):
        if self.status is None:
            self.was_stopped = True
            if (status := _KILLED if force else self._command.on_sigterm) is not None:
                self._ends_at, self._status = self._server.now, status


class Spools:
    def __init__(self, server):
        self.server = server
        self.directories = {}
        """By node and key, the process that has claimed the directory, or None."""

    def connect(self, node):
        """Say whether the node's machine answers. One that is powered off loses its spools."""
        cloud = self.server.clouds[node.provider]
        machine = cloud.find(node.instance_id)
        if machine and machine.stopped:
            for name in [name for name in self.directories if name[0] == node.id]:
                self.remove(name)
        is_up = machine and not (machine.stopped or machine.fault or cloud.is_dead(machine.host))
        return is_up and machine.answers

    def prepare(self, name):
        self.directories.setdefault(name, None)
        return f"/spool/{name[1]}"

    def start(self, name, command):
        self.directories[name] = self.directories[name] or self.execute(name, command)

    def execute(self, name, command):
        """Start a command with no claim, as for a job without a spool."""
        process = Process(self.server, command)
        self.server.log(f"node {name[0]}: starts {name[1]}, {command}")
        self.server.tell("command_started", name, process)
        return process

    def remove(self, name):
        if process := self.directories.pop(name, None):
            process.stop(force=True)
