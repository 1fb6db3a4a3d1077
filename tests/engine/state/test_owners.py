"""Each attribute of the engine's State is written by one module, and others go through it."""

import ast
from collections import defaultdict
from pathlib import Path

import nodeyard

ROOT = Path(nodeyard.__file__).parent
STATE = "engine/state/state.py"
MUTATORS = {
    *("add", "append", "clear", "difference_update", "discard", "extend"),
    *("pop", "popitem", "remove", "setdefault", "update"),
}
# These are objects with methods of their own, which keep their data private.
SELF_CONTAINED = {"queue"}


def attribute_of(node, holder):
    """Return `x` for `holder.x`, `holder.x[key]` or `anything.holder.x`."""
    while isinstance(node, ast.Subscript):
        node = node.value
    match node:
        case ast.Attribute(ast.Name(name) | ast.Attribute(attr=name), attr) if name == holder:
            return attr
    return None


def written_in(tree, holder):
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(ctx=ast.Store() | ast.Del()):
                yield attribute_of(node, holder)
            case ast.Subscript(ctx=ast.Store() | ast.Del()):
                yield attribute_of(node, holder)
            case ast.Call(ast.Attribute(target, method)) if method in MUTATORS:
                yield attribute_of(target, holder)


def test_each_attribute_of_the_state_is_written_by_one_module():
    writers = defaultdict(set)
    for path in ROOT.rglob("*.py"):
        name, tree = str(path.relative_to(ROOT)), ast.parse(path.read_text())
        written = set(written_in(tree, "state"))
        if name == STATE:
            for node in ast.walk(tree):
                if isinstance(node, ast.FunctionDef) and node.name != "__init__":
                    written.update(written_in(node, "self"))
        for attribute in written - SELF_CONTAINED - {None}:
            writers[attribute].add(name)

    assert writers["leases"] == {STATE}
    assert writers["tokens"] == {"engine/auth/tokens.py"}
    assert {name: modules for name, modules in writers.items() if len(modules) > 1} == {}
