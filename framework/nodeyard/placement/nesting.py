"""Walking groups that hold groups. Nothing recurses, since a chain may be as long as the file."""

from collections.abc import Iterable, Mapping, Sequence


class Cycle(Exception):
    def __init__(self, names: list[str]) -> None:
        shown = names if len(names) <= 8 else [*names[:4], "...", *names[-2:]]
        super().__init__(f"these groups form a cycle: {' -> '.join([*shown, names[0]])}")
        self.names = names


def innermost_first(nested: Mapping[str, Sequence[str]]) -> list[str]:
    """Return the groups, each after those in it, or raise Cycle."""
    done = {name: None for name, inner in nested.items() if not inner}
    for start in nested:
        if start in done:
            continue
        path = {start: iter(nested[start])}
        trail = [start]
        while trail:
            inner = next(path[trail[-1]], None)
            if inner is None:
                done[path.popitem()[0]] = None
                trail.pop()
            elif inner in path:
                raise Cycle(trail[trail.index(inner) :])
            elif inner not in done:
                path[inner] = iter(nested[inner])
                trail.append(inner)
    return list(done)


def reached(starts: Iterable[str], links: Mapping[str, Sequence[str]]) -> dict[str, None]:
    """Return `starts` and all that links lead to from them, as an ordered set."""
    found = dict.fromkeys(starts)
    waiting = list(found)
    while waiting:
        for name in links.get(waiting.pop(), ()):
            if name not in found:
                found[name] = None
                waiting.append(name)
    return found
