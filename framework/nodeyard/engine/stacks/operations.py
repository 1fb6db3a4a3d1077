"""Apply, replan and migrate. Each returns the drafts to search, and changes no state."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial

from nodeyard.engine.leases import managed
from nodeyard.engine.stacks import commit, members, migration, provider_placement, stack_permissions
from nodeyard.engine.stacks.drafts import build_problem, narrowed, variants
from nodeyard.engine.stacks.presearch import Presearch
from nodeyard.engine.state import State
from nodeyard.engine.state.caller import Caller
from nodeyard.engine.state.errors import Refused
from nodeyard.engine.state.provider import Provider
from nodeyard.engine.state.stacks import Action, Draft, Stack
from nodeyard.model.records import StackRecord
from nodeyard.placement import checker
from nodeyard.placement.errors import Malformed
from nodeyard.placement.problem import Problem, Rule
from nodeyard.placement.resources import read_demand
from nodeyard.placement.stack import NodeSpec, StackSpec, counts_by_host, entry_of, members_of
from nodeyard.util import limits
from nodeyard.util.text import listed, quote, suggestion


def providers_for(state: State, spec: StackSpec, caller: Caller) -> list[Provider]:
    """Return the providers that the caller might put a stack on, best first."""
    stack_permissions.authorize_stack(state, caller, spec)
    found = _providers_with_labels(state, spec)
    if allowed := [each for each in found if caller.is_admin or not each.policy.admins_only]:
        return allowed
    raise Refused("forbidden", f"only admins may have nodes of {listed(e.name for e in found)}")


def _providers_with_labels(state: State, spec: StackSpec) -> list[Provider]:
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
    capable = [each for each in serving if each.policy.labels.keys() >= set(labels)]
    if not capable:
        raise Refused("unservable", f"no single provider makes all of the labels {listed(labels)}")
    return capable


def apply(
    state: State, spec: StackSpec, caller: Caller, presearch: Presearch | None = None
) -> list[Draft]:
    """Return drafts for a spec. With `presearch`, raise SearchFirst rather than search here."""
    if obstacle := managed.why_frozen(state):
        raise Refused("wrong-state", f"stack {spec.name} cannot be changed: {obstacle}")
    drafts: list[Draft] = []
    refusals: list[Refused] = []
    for provider in providers_for(state, spec, caller):
        try:
            found = list(_apply_on(state, provider, spec, caller, presearch))
            commit.refuse_if_short(state, found[-1])
            drafts += found
        except Refused as refusal:
            refusals.append(refusal)
    if not drafts:
        raise Refused(refusals[0].code, "; ".join(map(str, refusals)))
    return drafts


def replan(
    state: State, name: str, chosen: Collection[str], candidates: Collection[str] | None
) -> list[Draft]:
    """Place the unstarted members again, limiting `chosen` (or all of them) to `candidates`."""
    stack, provider = _find_for_host_operation(state, name, chosen, candidates or ())
    record, actions = stack.record, {}
    for member in record.members:
        lease = stack.lease_of(member)
        if lease is None or members.has_not_started(state, lease):
            actions[member] = Action.REPLAN if lease else Action.ADD
        elif member in chosen and candidates and (host := members.host_of(lease)) not in candidates:
            message = f"{member} has started on {host}; `nodeyard stack migrate` can move it"
            raise Refused("wrong-state", message)
    drafts = []
    draft = Draft(record=record, actions=actions, reason="an operator replanned it")
    for lenient in variants(provider):
        problem = build_problem(state, record, actions, roster=record.members, lenient=lenient)
        problem = narrowed(problem, chosen or actions, candidates=candidates)
        drafts.append(replace(draft, problem=problem, lenient=lenient))
    return drafts


def migrate(
    state: State, name: str, member: str, excluded: Collection[str], *, may_replace: bool
) -> list[Draft]:
    stack, _ = _find_for_host_operation(state, name, [member], excluded)
    reason = "an operator moved it"
    drafts = migration.drafts_for(state, stack, [member], excluded, may_replace, reason)
    commit.refuse_if_short(state, drafts[0])
    return drafts


def why_unavailable(provider: Provider) -> str | None:
    """Say why nothing can be planned on a provider at the moment."""
    condition, reason = provider.condition()
    return None if condition == "ok" else f"provider {provider.name} is {condition}: {reason}"


def why_inventory_changed(provider: Provider, record: StackRecord) -> str | None:
    if record.has_hosts == provider.policy.has_hosts:
        return None
    was, setting = ("with", "on") if record.has_hosts else ("without", "off")
    return (
        f"it was made {was} the host inventory of {provider.name}; turn that {setting} again, or "
        "delete the stack"
    )


def _apply_on(
    state: State, provider: Provider, spec: StackSpec, caller: Caller, presearch: Presearch | None
) -> Iterator[Draft]:
    stack = state.stacks.get(spec.name)
    changed = stack and why_inventory_changed(provider, stack.record)
    if obstacle := why_unavailable(provider) or changed:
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
        tenant=stack.record.tenant if stack else caller.owner,
        restricted=stack.record.restricted if stack else not caller.is_admin,
    )
    actions = _outdated(provider, stack, spec) if stack else {}
    if not record.has_hosts:
        yield _draft_without_hosts(state, record, actions)
        return
    same_rules = stack is not None and _rules(stack.record.spec) == _rules(spec)
    has_quorum = any(group.type is Rule.QUORUM for group in spec.groups.values())

    def problem_for(
        actions: Mapping[str, Action], roster: list[str] | None, lenient: bool
    ) -> Problem:
        cache_key = (provider.name, lenient, *actions.items())
        search = partial(presearch.answer, cache_key) if presearch else None
        # Removing members shrinks a quorum and tightens its limit, so treat it as a new rule.
        allow_violations = same_rules and not (has_quorum and Action.REMOVE in actions.values())
        return build_problem(
            state,
            record,
            actions,
            roster=roster,
            lenient=lenient,
            allow_violations=allow_violations,
            search=search,
        )

    for lenient in variants(provider):
        problem, known = problem_for(actions, None, lenient), actions
        misplaced = _misplaced(state, stack, spec, problem)
        if misplaced and counts_by_host(spec):  # Fewer hosts can mean fewer members.
            known = actions | misplaced
            problem = problem_for(known, None, lenient)
        roster = [member.name for member in problem.members if "/" not in member.name]
        _refuse_if_large(len(roster))
        own = _with_adds_and_removes(stack, actions | misplaced, roster)
        if any(own[m] is not Action.ADD for m in own.keys() - known.keys()):
            problem = problem_for(own, roster, lenient)
        yield Draft(
            record=replace(record, members=tuple(roster)),
            actions=own,
            reason="the stack was applied",
            problem=problem,
            lenient=lenient,
        )


def _draft_without_hosts(state: State, record: StackRecord, actions: Mapping[str, Action]) -> Draft:
    provider, stack = state.providers[record.provider], state.stacks.get(record.id)
    if not (feature := provider_placement.why_not(provider, record.spec)):
        record = replace(record, members=tuple(members_of(record.spec)))
        actions = _with_adds_and_removes(stack, actions, record.members)
        staying = [member for member in record.members if member not in actions]
        feature = provider_placement.why_not_members(state, record, staying)
    if feature:
        message = f"provider {provider.name} has no host inventory in use, so it cannot {feature}"
        raise Refused("unservable", message)
    return Draft(record=record, actions=actions, reason="the stack was applied")


def _outdated(provider: Provider, stack: Stack, spec: StackSpec) -> dict[str, Action]:
    """Return the members that the new spec removes, or that need another kind of node."""
    actions = {}
    for member in stack.record.members:
        old = commit.entry(stack.record.spec, member)
        new = spec.nodes.get(entry_of(spec, member) or "")
        if new is None:
            actions[member] = Action.REMOVE
        elif stack.lease_of(member) and not _is_same_kind(provider, old, new):
            actions[member] = Action.REPLACE
    return actions


def _is_same_kind(provider: Provider, old: NodeSpec, new: NodeSpec) -> bool:
    """Compare parsed resources, so that writing an amount differently replaces no node."""
    if old.label != new.label or old.resources == new.resources:
        return old.label == new.label
    base = provider.hosts.inventory.labels.get(new.label or "", {})
    try:
        return read_demand(base, old.resources) == read_demand(base, new.resources)
    except Malformed:
        return False


def _misplaced(
    state: State, stack: Stack | None, spec: StackSpec, problem: Problem
) -> dict[str, Action]:
    """Return the members whose changed constraints rule out their current hosts."""
    hosts, found = {host.name: host for host in problem.hosts}, {}
    for member in problem.members:
        if stack is None or member.host is None or "/" in member.name:
            continue
        old, new = (commit.entry(each, member.name) for each in (stack.record.spec, spec))
        has_changed = _host_constraints(old) != _host_constraints(new)
        if has_changed and checker.why_barred(member, hosts[member.host]):
            unstarted = members.has_not_started(state, stack.lease_of(member.name))
            found[member.name] = Action.REPLAN if unstarted else Action.REPLACE
    return found


def _with_adds_and_removes(
    stack: Stack | None, actions: Mapping[str, Action], roster: Collection[str]
) -> dict[str, Action]:
    wanted = set(roster)
    added = {m: Action.ADD for m in roster if not (stack and stack.lease_of(m))}
    gone = (member for member in (stack.record.members if stack else ()) if member not in wanted)
    return {**actions, **added, **dict.fromkeys(gone, Action.REMOVE)}


def _host_constraints(node: NodeSpec) -> object:
    return node.hosts, node.excluded_hosts, node.zone, node.attributes


def _rules(spec: StackSpec) -> object:
    caps = Counter({name: node.max_per_host or 0 for name, node in spec.nodes.items()})
    return spec.groups, spec.colocations, +caps


def _refuse_if_large(count: int) -> None:
    if count > limits.MEMBERS_KEPT:
        message = f"the stack has {count:,} members, and the limit is {limits.MEMBERS_KEPT:,}"
        raise Refused("invalid-request", message)


def _find_for_host_operation(
    state: State, name: str, named: Collection[str], hosts: Collection[str]
) -> tuple[Stack, Provider]:
    stack = state.find_stack(name)
    provider = state.find_provider(stack.record.provider)
    obstacle = managed.why_frozen(state) or why_unavailable(provider)
    if obstacle := obstacle or why_inventory_changed(provider, stack.record):
        raise Refused("wrong-state", f"stack {name} cannot be changed: {obstacle}")
    if not stack.record.has_hosts:
        message = f"provider {provider.name} has no host inventory in use, so it chooses the hosts"
        raise Refused("unsupported", message)
    for member in sorted(set(named).difference(stack.record.members)):
        hint = suggestion(member, stack.record.members)
        raise Refused("not-found", f"stack {name} has no member {quote(member)}{hint}")
    for host in sorted(set(hosts).difference(provider.hosts.by_name)):
        hint = suggestion(host, provider.hosts.by_name)
        raise Refused("not-found", f"provider {provider.name} has no host {quote(host)}{hint}")
    return stack, provider
