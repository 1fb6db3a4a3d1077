"""What an operator can ask of a stack. Each order gives the drafts to try, and changes nothing."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial

from nodeyard import limits
from nodeyard.engine import keeping, rights
from nodeyard.engine.callers import Caller
from nodeyard.engine.errors import Refused
from nodeyard.engine.provider import Provider
from nodeyard.engine.stacks import committing, delegating, members, moving
from nodeyard.engine.stacks.drafting import Action, Draft, narrowed, pose, variants
from nodeyard.engine.stacks.footholds import Footholds
from nodeyard.engine.stacks.stack import Stack
from nodeyard.engine.state import State
from nodeyard.model.records import StackRecord
from nodeyard.placement import checker
from nodeyard.placement.errors import Malformed
from nodeyard.placement.naming import counts_by_host, entry_of, members_of
from nodeyard.placement.problem import Problem, Rule
from nodeyard.placement.resources import read_demand
from nodeyard.placement.stack import NodeSpec, StackSpec
from nodeyard.text import listed, quote, suggestion


def providers_for(state: State, spec: StackSpec, caller: Caller) -> list[Provider]:
    """Return the providers that the caller might put a stack on, best first."""
    rights.vet_stack(state, caller, spec)
    found = _makers(state, spec)
    if allowed := [each for each in found if caller.is_admin or not each.policy.admins_only]:
        return allowed
    raise Refused("forbidden", f"only admins may have nodes of {listed(e.name for e in found)}")


def _makers(state: State, spec: StackSpec) -> list[Provider]:
    stack = state.stacks.get(spec.name)
    if stack and spec.provider not in (None, stack.record.provider):
        message = f"stack {spec.name} is on {stack.record.provider}; delete it to move it elsewhere"
        raise Refused("wrong-state", message)
    for name, node in spec.nodes.items():
        if node.label is None:
            message = f"nodes.{name}: a label is needed; only `nodeyard plan` takes plain amounts"
            raise Refused("invalid-request", message)
    if chosen := stack.record.provider if stack else spec.provider:
        return [state.find_provider(chosen)]
    labels = list(dict.fromkeys(node.label or "" for node in spec.nodes.values()))
    serving = [provider for provider in state.providers.values() if provider.in_service]
    made = {label for provider in serving for label in provider.policy.labels}
    for label in labels:
        if label not in made:
            cause = f"no provider makes the label {quote(label)}{suggestion(label, made)}"
            raise Refused("unservable", cause)
    makers = [each for each in serving if each.policy.labels.keys() >= set(labels)]
    if not makers:
        raise Refused("unservable", f"no single provider makes all of the labels {listed(labels)}")
    return makers


def apply(
    state: State, spec: StackSpec, caller: Caller, footholds: Footholds | None = None
) -> list[Draft]:
    """With `footholds`, it raises SearchFirst where it would otherwise search on this thread."""
    _refuse_if_frozen(state, spec.name)
    drafts: list[Draft] = []
    refusals: list[Refused] = []
    for provider in providers_for(state, spec, caller):
        try:
            found = list(_apply_on(state, provider, spec, caller.owner, footholds))
            committing.refuse_if_short(state, found[-1])
            drafts += found
        except Refused as refusal:
            refusals.append(refusal)
    if not drafts:
        raise Refused(refusals[0].code, "; ".join(map(str, refusals)))
    return drafts


def replan(
    state: State, name: str, chosen: Collection[str], candidates: Collection[str] | None
) -> list[Draft]:
    """Place anew what has not started: the `chosen` members, or all, among `candidates`."""
    stack, provider = _with_hosts(state, name, chosen, candidates or ())
    actions = {}
    for member in stack.record.members:
        lease = stack.lease_of(member)
        if lease is None or members.has_not_started(state, lease):
            actions[member] = Action.REPLAN if lease else Action.ADD
        elif member in chosen and candidates and (host := members.host_of(lease)) not in candidates:
            message = f"{member} has started on {host}; `nodeyard stack migrate` can move it"
            raise Refused("wrong-state", message)
    drafts = []
    for lenient in variants(provider):
        problem = pose(state, stack.record, actions, roster=stack.record.members, lenient=lenient)
        drafts.append(
            Draft(
                record=stack.record,
                actions=actions,
                reason="an operator had it replanned",
                problem=narrowed(problem, chosen or actions, candidates=candidates),
                lenient=lenient,
            )
        )
    return drafts


def migrate(
    state: State, name: str, member: str, excluded: Collection[str], *, may_replace: bool
) -> list[Draft]:
    stack, _ = _with_hosts(state, name, [member], excluded)
    drafts = moving.drafts_for(
        state, stack, [member], excluded, may_replace, "an operator moved it"
    )
    committing.refuse_if_short(state, drafts[0])
    return drafts


def why_not_now(provider: Provider) -> str | None:
    """Say why nothing can be planned on a provider at the moment."""
    word, reason = provider.condition()
    return None if word == "ok" else f"provider {provider.name} is {word}: {reason}"


def why_changed(provider: Provider, record: StackRecord) -> str | None:
    if record.has_hosts == provider.policy.has_hosts:
        return None
    was, cure = ("with", "on") if record.has_hosts else ("without", "off")
    return (
        f"it was made {was} the host inventory of {provider.name}; turn that {cure} again, or "
        "delete the stack"
    )


def _apply_on(
    state: State, provider: Provider, spec: StackSpec, tenant: str, footholds: Footholds | None
) -> Iterator[Draft]:
    stack = state.stacks.get(spec.name)
    if obstacle := why_not_now(provider) or (stack and why_changed(provider, stack.record)):
        raise Refused("wrong-state", f"stack {spec.name} cannot be applied: {obstacle}")
    counts = ((1 if n.count is None else n.count, n.host_count or 1) for n in spec.nodes.values())
    _refuse_if_large(sum(count * hosts for count, hosts in counts))
    record = StackRecord(
        id=spec.name,
        spec=spec,
        provider=provider.name,
        members=(),
        has_hosts=provider.policy.has_hosts,
        created_at=stack.record.created_at if stack else state.journal.wall,
        serial=stack.record.serial if stack else 0,
        tenant=stack.record.tenant if stack else tenant,
    )
    actions = _outdated(provider, stack, spec) if stack else {}
    if not record.has_hosts:
        yield _delegated(state, provider, stack, record, actions)
        return
    same_rules = stack is not None and _rules(stack.record.spec) == _rules(spec)
    has_quorum = any(group.type is Rule.QUORUM for group in spec.groups.values())

    def posed(actions: Mapping[str, Action], roster: list[str] | None, lenient: bool) -> Problem:
        question = (provider.name, lenient, *actions.items())
        search = partial(footholds.answer, question) if footholds else None
        # A smaller quorum allows fewer in one place, so it is a new rule.
        excuse = same_rules and not (has_quorum and Action.REMOVE in actions.values())
        return pose(
            state, record, actions, roster=roster, lenient=lenient, excuse=excuse, search=search
        )

    for lenient in variants(provider):
        problem, known = posed(actions, None, lenient), actions
        misplaced = _misplaced(state, stack, spec, problem)
        if misplaced and counts_by_host(spec):  # with fewer hosts, it may call for fewer members
            known = actions | misplaced
            problem = posed(known, None, lenient)
        roster = [member.name for member in problem.members if "/" not in member.name]
        _refuse_if_large(len(roster))
        own = _completed(stack, actions | misplaced, roster)
        if any(own[m] is not Action.ADD for m in own.keys() - known.keys()):
            problem = posed(own, roster, lenient)
        yield Draft(
            record=replace(record, members=tuple(roster)),
            actions=own,
            reason="it was applied",
            problem=problem,
            lenient=lenient,
        )


def _delegated(
    state: State,
    provider: Provider,
    stack: Stack | None,
    record: StackRecord,
    actions: Mapping[str, Action],
) -> Draft:
    if not (lack := delegating.why_not(provider, record.spec)):
        record = replace(record, members=tuple(members_of(record.spec)))
        actions = _completed(stack, actions, record.members)
        staying = [member for member in record.members if member not in actions]
        lack = delegating.why_not_members(state, record, staying)
    if lack:
        message = f"provider {provider.name} has no host inventory in use, so it cannot {lack}"
        raise Refused("unservable", message)
    return Draft(record=record, actions=actions, reason="it was applied")


def _outdated(provider: Provider, stack: Stack, spec: StackSpec) -> dict[str, Action]:
    """Return the members whose nodes cannot serve under the new spec."""
    actions = {}
    for member in stack.record.members:
        old, new = committing.entry(stack.record.spec, member), _entry(spec, member)
        if new is None:
            actions[member] = Action.REMOVE
        elif stack.lease_of(member) and not _is_same_kind(provider, old, new):
            actions[member] = Action.REPLACE
    return actions


def _is_same_kind(provider: Provider, old: NodeSpec, new: NodeSpec) -> bool:
    """No disk is lost because the same demand is written in another way."""
    if old.label != new.label or old.resources == new.resources:
        return old.label == new.label
    base = provider.fleet.inventory.labels.get(new.label or "", {})
    try:
        return read_demand(base, old.resources) == read_demand(base, new.resources)
    except Malformed:
        return False


def _misplaced(
    state: State, stack: Stack | None, spec: StackSpec, problem: Problem
) -> dict[str, Action]:
    """Return the members that have changed so that their hosts are no longer allowed."""
    hosts, found = {host.name: host for host in problem.hosts}, {}
    for member in problem.members:
        if stack is None or member.host is None or "/" in member.name:
            continue
        old, new = (committing.entry(each, member.name) for each in (stack.record.spec, spec))
        if _wishes(old) != _wishes(new) and checker.why_barred(member, hosts[member.host]):
            unstarted = members.has_not_started(state, stack.lease_of(member.name))
            found[member.name] = Action.REPLAN if unstarted else Action.REPLACE
    return found


def _completed(
    stack: Stack | None, actions: Mapping[str, Action], roster: Collection[str]
) -> dict[str, Action]:
    wanted = set(roster)
    added = {m: Action.ADD for m in roster if not (stack and stack.lease_of(m))}
    gone = (member for member in (stack.record.members if stack else ()) if member not in wanted)
    return {**actions, **added, **dict.fromkeys(gone, Action.REMOVE)}


def _entry(spec: StackSpec, member: str) -> NodeSpec | None:
    return spec.nodes.get(entry_of(spec, member) or "")


def _wishes(node: NodeSpec) -> object:
    return node.hosts, node.excluded_hosts, node.zone, node.attributes


def _rules(spec: StackSpec) -> object:
    caps = Counter({name: node.max_per_host or 0 for name, node in spec.nodes.items()})
    return spec.groups, spec.colocations, +caps


def _refuse_if_large(count: int) -> None:
    if count > limits.MEMBERS_KEPT:
        message = f"the stack has {count:,} members, and the limit is {limits.MEMBERS_KEPT:,}"
        raise Refused("invalid-request", message)


def _refuse_if_frozen(state: State, name: str) -> None:
    if obstacle := keeping.why_frozen(state):
        raise Refused("wrong-state", f"stack {name} cannot be changed: {obstacle}")


def _with_hosts(
    state: State, name: str, named: Collection[str], hosts: Collection[str]
) -> tuple[Stack, Provider]:
    stack = state.find_stack(name)
    provider = state.find_provider(stack.record.provider)
    _refuse_if_frozen(state, name)
    if obstacle := why_not_now(provider) or why_changed(provider, stack.record):
        raise Refused("wrong-state", f"stack {name} cannot be changed: {obstacle}")
    if not stack.record.has_hosts:
        message = f"provider {provider.name} has no host inventory in use, so it chooses the hosts"
        raise Refused("unsupported", message)
    for member in sorted(set(named).difference(stack.record.members)):
        hint = suggestion(member, stack.record.members)
        raise Refused("not-found", f"stack {name} has no member {quote(member)}{hint}")
    for host in sorted(set(hosts).difference(provider.fleet.hosts)):
        hint = suggestion(host, provider.fleet.hosts)
        raise Refused("not-found", f"provider {provider.name} has no host {quote(host)}{hint}")
    return stack, provider
