"""Cases for a `ScaleManager`, which change no real host. Each docstring states a contract."""

from dataclasses import replace
from functools import partial

from nodeyard.sdk import Rejected, ScaleManager, Survey, Unsupported
from nodeyard.testing.conformance.harness import Harness
from nodeyard.testing.conformance.outcomes import Skipped, require
from nodeyard.testing.conformance.single_calls import unknown_id_like


def cluster_is_surveyed(harness: Harness) -> None:
    """Clusters: hosts and work can be listed, and each workload names its host by id."""
    scaler, survey = _survey(harness)
    require(not survey.failure, f"list_workloads failed: {survey.failure}")
    hosts = harness.call("list_hosts", lambda: list(scaler.list_hosts()))
    names = {host.name for host in hosts} - {host.id for host in hosts}
    for workload in harness.call("list_workloads", lambda: list(scaler.list_workloads())):
        require(
            workload.host not in names,
            f"{workload.id} is on '{workload.host}', which is a host's name, so that host would "
            "be deleted as empty: give the host's `id`",
        )


def unknown_host_is_harmless(harness: Harness) -> None:
    """Clusters: cordoning, uncordoning and forgetting a host that has left is harmless."""
    scaler, survey = _survey(harness)
    if (model := next(iter(survey.hosts.values()), None)) is None:
        raise Skipped("the cluster has no host, so the kit cannot make up a realistic host id")
    gone = replace(
        model,
        id=unknown_id_like(model.id),
        name=f"nodeyard-{harness.installation}",
        instance_id=None,
        addresses=(),
    )
    call = partial(harness.call_on_missing, "a host that has left")
    call("set_cordon", scaler.set_cordon, gone, True)
    call("set_cordon", scaler.set_cordon, gone, False)
    call("forget", scaler.forget, gone)


def _survey(harness: Harness) -> tuple[ScaleManager, Survey]:
    if (scaler := harness.adapter.scaler) is None:
        raise Skipped("the driver has no ScaleManager")
    try:
        return scaler, harness.call("listing the hosts", scaler.survey)
    except (Rejected, Unsupported) as error:
        raise Skipped(f"this provider may not look at its cluster: {error}") from None


CASES = (cluster_is_surveyed, unknown_host_is_harmless)
