"""Which stacks a caller may see and apply."""

from nodeyard.engine.auth.permissions import authorize_change, authorize_labels
from nodeyard.engine.state import State
from nodeyard.engine.state.caller import Caller
from nodeyard.engine.state.errors import Refused, find
from nodeyard.engine.state.stacks import Stack
from nodeyard.model.records import StackRecord
from nodeyard.placement.problem import Level, Rule
from nodeyard.placement.stack import StackSpec


def find_stack(state: State, caller: Caller, name: str) -> Stack:
    state.refuse_if_quarantined(StackRecord, name)
    stack = state.stacks.get(name)
    if stack and caller.sees(stack.record.tenant):
        return stack
    visible = {key: each for key, each in state.stacks.items() if caller.sees(each.record.tenant)}
    return find("stack", name, visible)


def authorize_stack(state: State, caller: Caller, spec: StackSpec) -> None:
    state.refuse_if_quarantined(StackRecord, spec.name)
    if caller.is_admin:
        return
    if not state.policy.tenant(caller.owner).stacks:
        raise Refused("forbidden", f"tenant {caller.owner} may not have stacks")
    if (stack := state.stacks.get(spec.name)) and stack.record.tenant != caller.owner:
        raise Refused("name-taken", f"another tenant has a stack {spec.name}; choose another name")
    if stack:
        authorize_change(state, caller, stack.record)
    authorize_labels(state, caller, [node.label for node in spec.nodes.values() if node.label])
    for key, group in spec.groups.items():
        # One node could claim a whole rack or zone, and tenant limits count only its own host.
        if group.type is Rule.EXCLUSIVITY and group.level is not Level.HOST:
            raise Refused(
                "forbidden", f"groups.{key}: only admins may reserve a whole {group.level}"
            )
