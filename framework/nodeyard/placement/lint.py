"""Warns about values in a stack or a hosts file that are valid but probably mistakes."""

from collections.abc import Iterator, Sequence
from itertools import islice

from nodeyard.placement.errors import Place
from nodeyard.placement.problem import Host
from nodeyard.placement.stack import StackSpec
from nodeyard.placement.stack_checks import hint
from nodeyard.util.text import quote
from nodeyard.util.units import is_sized

_Warning = tuple[Place, str]

_MOST = 5


def about_stack(stack: StackSpec, hosts: Sequence[Host]) -> list[_Warning]:
    return list(islice(_about_stack(stack, hosts), _MOST))


def about_hosts(hosts: Sequence[Host]) -> list[_Warning]:
    return list(islice(_about_hosts(hosts), _MOST))


def _about_stack(stack: StackSpec, hosts: Sequence[Host]) -> Iterator[_Warning]:
    known = {host.name for host in hosts}
    in_bytes = {name for host in hosts for name, has in host.capacity.items() if has >= 1 << 30}
    in_bytes = set(filter(is_sized, in_bytes))
    for entry, node in stack.nodes.items():
        for key, names in (("hosts", node.hosts or ()), ("excluded-hosts", node.excluded_hosts)):
            for name in names:
                if name not in known:
                    cause = f"there is no host {quote(name)}{hint(name, known)}"
                    yield ("nodes", entry, key), cause
        for name in in_bytes & node.resources.keys():
            if 0 < (amount := node.resources[name]) < 1 << 20:
                cause = f"this is {amount} bytes; for more, write a unit, such as {amount}MiB"
                yield ("nodes", entry, "resources", name), cause


def _about_hosts(hosts: Sequence[Host]) -> Iterator[_Warning]:
    offered = {name for host in hosts for name in host.capacity}
    reported = set()
    for host in hosts:
        for key, amounts in (("usage", host.usage), ("overcommit", host.overcommit)):
            for name in amounts:
                if name not in offered and amounts[name] and name not in reported:
                    reported.add(name)
                    cause = f"no host has {quote(name)}{hint(name, offered)}"
                    yield ("hosts", host.name, key, name), cause
