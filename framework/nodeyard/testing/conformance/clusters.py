"""Cases for a `ScaleManager`. They change no host that is there. Each docstring is the contract."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from nodeyard.sdk import DriverError, NotFound, Rejected, ScaleManager, Survey, Unsupported
from nodeyard.testing.conformance.bench import Bench
from nodeyard.testing.conformance.calling import describe
from nodeyard.testing.conformance.single_calls import unknown_id_like
from nodeyard.testing.conformance.verdicts import Breach, Skipped, require


def cluster_is_surveyed(bench: Bench) -> None:
    """Clusters: hosts and work can be listed, and each workload names its host by id."""
    scaler, survey = _survey(bench)
    require(not survey.failure, f"list_workloads failed: {survey.failure}")
    hosts = bench.call("list_hosts", lambda: list(scaler.list_hosts()))
    names = {host.name for host in hosts} - {host.id for host in hosts}
    for workload in bench.call("list_workloads", lambda: list(scaler.list_workloads())):
        require(
            workload.host not in names,
            f"{workload.id} is on '{workload.host}', which is a host's name, so that host would "
            "be deleted as empty: give the host's `id`",
        )


def unknown_host_is_harmless(bench: Bench) -> None:
    """Clusters: cordoning, uncordoning and forgetting a host that has left is fine."""
    scaler, survey = _survey(bench)
    if (model := next(iter(survey.hosts.values()), None)) is None:
        raise Skipped("the cluster has no host, after whose id to model one")
    gone = replace(
        model,
        id=unknown_id_like(model.id),
        name=f"nodeyard-{bench.installation}",
        instance_id=None,
        addresses=(),
    )
    for what, call in (
        ("set_cordon", partial(scaler.set_cordon, gone, True)),
        ("set_cordon", partial(scaler.set_cordon, gone, False)),
        ("forget", partial(scaler.forget, gone)),
    ):
        try:
            with suppress(NotFound):
                bench.call(what, call)
        except DriverError as error:
            raise Breach(f"for a host that has left, {describe(error)}: raise NotFound") from None


def _survey(bench: Bench) -> tuple[ScaleManager, Survey]:
    if (scaler := bench.backend.scaler) is None:
        raise Skipped("the driver has no ScaleManager")
    try:
        return scaler, bench.call("listing the hosts", scaler.survey)
    except (Rejected, Unsupported) as error:
        raise Skipped(f"this provider may not look at its cluster: {error}") from None


CASES = (cluster_is_surveyed, unknown_host_is_harmless)
