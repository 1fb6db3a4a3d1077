"""Cases for what a driver may declare. Each docstring is the contract."""

import base64
import os
import subprocess
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from signal import Signals
from typing import Any

from nodeyard.config.plugins import capabilities, overrides
from nodeyard.runtime.workers import Hung, within
from nodeyard.sdk import (
    SSH,
    AuthFailed,
    Command,
    Credential,
    DriverError,
    Instance,
    LaunchSpec,
    NoCapacity,
    NodeLauncher,
    NotFound,
    Owner,
    Process,
    QuotaExceeded,
    QuotaSupport,
    Refusal,
    Resource,
    State,
    Stream,
    Unsupported,
    scale,
    shortfall,
)
from nodeyard.testing.conformance.bench import Bench
from nodeyard.testing.conformance.calling import describe
from nodeyard.testing.conformance.instances import ready, settled, started
from nodeyard.testing.conformance.room import free_quota, may_have, most_at_once
from nodeyard.testing.conformance.verdicts import Breach, Skipped, require
from nodeyard.text import quote


def quota_is_readable(bench: Bench) -> None:
    """Quota: the limits, the foreign use and the cost of every label can be read."""
    quota = _quota(bench)
    seen = bench.observe()
    snapshot = bench.call("reading the quota", partial(quota.snapshot, seen))
    for label, cause in snapshot.unpriced.items():
        raise Breach(f"cost failed for the label {label}: {cause}")
    if (names := quota.resource_names(list(bench.driver.labels.values()))) is not None:
        for name in set().union(*snapshot.costs.values()) - {"instances", *names}:
            raise Breach(f"a label costs {name}, so nobody can limit it: add it to resource_names")


def quota_counts_others(bench: Bench) -> None:
    """Quota: another installation's instance counts as foreign use, and our own does not."""
    _quota(bench)
    before, cost = free_quota(bench)
    limited = [name for name, amount in cost.items() if amount and name in before]
    if not limited:
        raise Skipped(f"the provider limits nothing that {bench.label} costs")
    ready(bench)
    with_ours = free_quota(bench)[0]
    bench.tidy()
    ready(bench, bench.spec(installation=f"{bench.installation}x"))
    with_theirs = free_quota(bench)[0]
    # Other tenants may come and go meanwhile, so only the very amount is held against the driver.
    for name in limited:
        require(
            before[name] - with_ours.get(name, 0) != cost[name],
            f"our own instance is counted in the foreign use of {name}, so it counts twice: "
            "leave `listing.ours` out of foreign_usage",
        )
        require(
            with_theirs.get(name) != before[name],
            f"another installation's instance is not in the foreign use of {name}: give each "
            "listed Instance its `cost`, or override foreign_usage",
        )


def quota_refusal_is_typed(bench: Bench) -> None:
    """Quota: a launch past the provider's quota is refused as QuotaExceeded or NoCapacity."""
    _quota(bench)
    (free, cost), count = free_quota(bench), most_at_once(bench)
    if not shortfall(scale(cost, count + 1), free) or not may_have(bench, count + 1, cost):
        raise Skipped("the quota is too large to fill with the instances that the kit may have")
    for _ in range(count):
        started(bench)
    try:
        instance_id = bench.launch(bench.spec())
    except (QuotaExceeded, NoCapacity):
        return
    except DriverError as error:
        raise Breach(f"{describe(error)}: raise QuotaExceeded, so that the lease waits") from None

    instance = settled(bench, instance_id)
    if instance.state is State.RUNNING:
        raise Skipped("the provider does not enforce the quota that it reports")
    require(
        isinstance(instance.error, QuotaExceeded | NoCapacity),
        f"it failed with {instance.error!r}: make its `error` a QuotaExceeded",
    )


def side_resources(bench: Bench) -> None:
    """Side resources: they are tagged, made once however often asked, and can be deleted twice."""
    if not bench.policy.has_resources:
        raise Skipped("the driver lists no side resources")
    spec, instance, made, untagged = _launch_and_compare(bench)
    if untagged:
        # Once may be somebody else's doing.
        bench.tidy()
        spec, instance, made, untagged = _launch_and_compare(bench)
    for resource in untagged:
        raise Breach(
            f"the {resource.kind} {resource.id} appeared with the launch and lacks its tags, so "
            "it will leak: put `spec.tags` on it in the call that creates it"
        )
    if not made:
        raise Skipped(f"the label {bench.label} makes no side resources")
    bench.call("prepare", partial(bench.launcher.prepare, spec))
    bench.call("finish", partial(bench.launcher.finish, spec, instance))
    require(
        len(again := bench.resources()) == len(made),
        f"repeating prepare and finish turned {len(made)} side resources into {len(again)}: "
        "look for each by its tags before making it",
    )
    bench.tidy()
    for resource in made:
        try:
            with suppress(NotFound):
                bench.call("delete_resource", partial(bench.deleter.delete_resource, resource))
        except DriverError as error:
            raise Breach(
                f"for a {resource.kind} that has gone, {describe(error)}: raise NotFound"
            ) from None


def zones_are_heeded(bench: Bench) -> None:
    """Zones: an instance goes to the zone that its spec names, so an unknown zone is refused."""
    if not bench.zones:
        raise Skipped("the provider has no zones")
    if bench.inventory:
        raise Skipped("an instance is in the zone of the host that Nodeyard chooses")
    try:
        instance_id = bench.launch(replace(bench.spec(), zone="nodeyard-no-such-zone"))
    except Refusal:
        return
    require(
        settled(bench, instance_id).state is not State.RUNNING,
        "an instance runs although its zone does not exist: pass `spec.zone` to the provider",
    )


def console_is_text(bench: Bench) -> None:
    """Console: the log of a running instance is text."""
    read = _optional(bench, "console")
    text = read(ready(bench))
    require(isinstance(text, str), f"console returned a {type(text).__name__}: decode it to text")


def credential_expires(bench: Bench) -> None:
    """Credential: it expires about when asked, and the listing does not give it away."""
    make = _optional(bench, "credential")
    instance = ready(bench)
    made = make(instance, 3600.0)
    require(isinstance(made, Credential), f"credential returned a {type(made).__name__}")
    require(
        0 < made.expires_at - bench.clock.time() < 2 * 3600,
        "a credential for an hour does not expire within the next two: pass `lifetime` to the "
        "provider, and give `expires_at` in seconds since the epoch",
    )
    link = bench.listed(instance.id).connection
    require(
        not link or made.content not in link.details.values(),
        "the credential is in the instance's connection, which is stored and shown: leave it out",
    )


def commands_run(bench: Bench) -> None:
    """Commands: the streams and the exit status pass, and arguments and variables stay text."""
    start = _starter(bench)
    text, data = "a 'b' \"c\" $(d) `e` \\ * ;\n-f", os.urandom(300_000)

    process = start(
        "sh", "-c", 'printf "%s|" "$@" "$V"; printf no >&2; exit 255', "sh", text, "", V=text
    )
    result = _finish(bench, process)
    require(
        result[1] == f"{text}||{text}|".encode(),
        f"the arguments and the variable arrived as {quote(result[1])}: quote each for any shell",
    )
    require(
        result[2] == b"no", f"stderr was {quote(result[2])}, and not b'no': keep the streams apart"
    )
    require(result[0] == 255, f"the exit status was {result[0]!r}, and not 255")

    process = start("cat")

    def feed() -> None:
        process.write(data)
        process.close_input()

    threading.Thread(target=feed, daemon=True).start()
    echoed = _finish(bench, process)[1]
    require(
        echoed == data, f"{len(data)} bytes went through cat, and came back as {len(echoed)} others"
    )


def commands_take_signals(bench: Bench) -> None:
    """Commands: output streams while they run, signals reach them, and SIGKILL ends them."""
    start = _starter(bench)
    script = 'trap "exit 42" TERM; echo up; while :; do sleep 0.1; done'
    for signal, expected in ((Signals.SIGTERM, 42), (Signals.SIGKILL, 137)):
        status = _finish(bench, start("sh", "-c", script), signal)[0]
        require(
            status == expected, f"after {signal.name} the status was {status!r}, not {expected}"
        )


def keys_are_granted(bench: Bench) -> None:
    """SSH keys: a lease's keys let their holder log in, and installing them can be repeated."""
    instance = ready(bench)
    if not overrides(type(bench.launcher), NodeLauncher, "grant") and not _runs_commands(
        bench, instance
    ):
        raise Skipped("the driver has no way to install keys")
    link = instance.connection
    # A jump host would not know the key.
    reachable = link and link.type == "ssh" and "jump_address" not in link.details
    with tempfile.TemporaryDirectory() as directory:
        key = Path(directory, "key")
        public = _make_key(key) if reachable else _key_that_nobody_has()
        for _ in range(2):
            _if_supported(bench, "grant", instance, [public])
        if not link or not reachable:
            raise Skipped("grant raised nothing, twice, but there is no direct SSH to try the key")
        try:
            login = partial(SSH(link, identity_file=key).start, Command(argv=("true",)))
            login(bench.policy.call_timeout).collect(bench.policy.call_timeout)
        except AuthFailed as error:
            raise Breach(
                f"{error}: make grant install the keys for the connection's user"
            ) from None


def _optional(bench: Bench, method: str) -> Callable[..., Any]:
    if not overrides(type(bench.launcher), NodeLauncher, method):
        raise Skipped(f"the driver has no `{method}`")
    return partial(_if_supported, bench, method)


def _if_supported(bench: Bench, method: str, *arguments: object) -> Any:
    """Call a launcher's method, which may be for some of its labels only."""
    try:
        return bench.call(method, partial(getattr(bench.launcher, method), *arguments))
    except Unsupported as error:
        raise Skipped(str(error)) from None


def _make_key(path: Path) -> str:
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return path.with_suffix(".pub").read_text().strip()


def _key_that_nobody_has() -> str:
    blob = b"\0\0\0\x0bssh-ed25519\0\0\0\x20" + os.urandom(32)
    return f"ssh-ed25519 {base64.b64encode(blob).decode()}"


def _launch_and_compare(
    bench: Bench,
) -> tuple[LaunchSpec, Instance, list[Resource], list[Resource]]:
    """Return a ready instance, and the side resources that came: with its tags, and with none."""
    before, spec = {each.id for each in bench.all_resources()}, bench.spec()
    instance = ready(bench, spec)
    bench.clock.sleep(bench.policy.listing_lag)
    new = [each for each in bench.all_resources() if each.id not in before]
    made = [each for each in new if Owner.of(each.tags) == Owner.of(spec.tags)]
    return spec, instance, made, [each for each in new if not Owner.of(each.tags)]


def _quota(bench: Bench) -> QuotaSupport:
    if bench.quota is None:
        raise Skipped("the driver has no QuotaSupport")
    return bench.quota


def _runs_commands(bench: Bench, instance: Instance) -> bool:
    over_ssh = instance.connection is not None and instance.connection.type == "ssh"
    probe = partial(bench.launcher.probe, instance)
    if over_ssh and bench.settings.ready_check == "none" and not bench.call("probe", probe):
        raise Skipped("`ready-check` is none, and the instance does not answer SSH")
    return over_ssh or "commands" in capabilities(type(bench.driver))


def _starter(bench: Bench) -> Callable[..., Process]:
    instance = ready(bench)
    if not _runs_commands(bench, instance):
        raise Skipped("the driver has no `execute`, and its instances have no SSH")

    def start(*argv: str, **env: str) -> Process:
        process: Process = _if_supported(bench, "execute", instance, Command(argv=argv, env=env))
        return process

    return start


def _finish(
    bench: Bench, process: Process, signal: Signals | None = None
) -> tuple[int, bytes, bytes]:
    """Read to the end, sending `signal` at the first output. Return the status and the streams."""

    def read() -> tuple[int, bytes, bytes]:
        streams = dict.fromkeys(Stream, b"")
        for stream, data in process.output():
            if signal and stream is Stream.STDOUT and not streams[stream]:
                process.signal(signal)
            streams[stream] += data
        return process.wait(), streams[Stream.STDOUT], streams[Stream.STDERR]

    try:
        return within(bench.policy.call_timeout, read)
    except Hung:
        after = f"after its first output and {signal.name}" if signal else "by itself"
        raise Breach(
            f"the command did not end {after}: yield output as it comes, pass on signals and the "
            "end of the input, and end `output` when the command ends"
        ) from None


CASES = (
    quota_is_readable,
    quota_counts_others,
    quota_refusal_is_typed,
    side_resources,
    zones_are_heeded,
    console_is_text,
    credential_expires,
    commands_run,
    commands_take_signals,
    keys_are_granted,
)
