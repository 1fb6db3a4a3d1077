"""Which stacks a caller may see and apply."""

from nodeyard.engine.auth.permissions import authorize_change, authorize_labels
from nodeyard.engine.state import State
from nodeyard.engine.state.caller import Caller
from nodeyard.engine.state.errors import Refused, find
from nodeyard.engine.state.stacks import Stack, spec_bytes
from nodeyard.model.records import StackRecord
from nodeyard.placement.problem import Level, Rule
from nodeyard.placement.stack import StackSpec
from nodeyard.util import limits
from nodeyard.util.units import format_size


def find_stack(state: State, caller: Caller, name: str) -> Stack:
    state.refuse_if_quarantined(StackRecord, name)
    stack = state.stacks.get(name)
    if stack and caller.sees(stack.record.tenant):
        return stack
    visible = {key: each for key, each in state.stacks.items() if caller.sees(each.record.tenant)}
    return find("stack", name, visible)


def _refuse_if_too_many(state: State, tenant: str, spec: StackSpec) -> None:
    """A stack may have no members, so the limits on nodes do not bound a tenant's stacks."""
    own = (each for each in state.stacks.values() if each.record.tenant == tenant)
    others = [each for each in own if each.name != spec.name]
    if spec.name not in state.stacks and len(others) >= limits.STACKS_OF_TENANT:
        most = f"{limits.STACKS_OF_TENANT:,} stacks"
        raise Refused(
            "tenant-limit", f"tenant {tenant} has reached the limit of {most}; delete one"
        )
    if sum(each.spec_bytes for each in others) + spec_bytes(spec) > limits.STACK_BYTES_OF_TENANT:
        most = format_size(limits.STACK_BYTES_OF_TENANT)
        message = f"the definitions of the stacks of tenant {tenant} would take more than {most}"
        raise Refused("tenant-limit", f"{message}; delete one")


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
    _refuse_if_too_many(state, caller.owner, spec)
    authorize_labels(state, caller, [node.label for node in spec.nodes.values() if node.label])
    for key, group in spec.groups.items():
        # One node could claim a whole rack or zone, and tenant limits count only its own host.
        if group.type is Rule.EXCLUSIVITY and group.level is not Level.HOST:
            raise Refused(
                "forbidden", f"groups.{key}: only admins may reserve a whole {group.level}"
            )
