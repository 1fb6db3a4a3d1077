"""Builds the engine's policy from the settings and the drivers' capabilities."""

import hashlib
import json
import math
from dataclasses import fields

from nodeyard.config.labels import LabelSettings
from nodeyard.config.loading import ProviderConfig
from nodeyard.config.plugins import overrides
from nodeyard.config.runners import RunnerSettings
from nodeyard.config.settings import Settings, TenantSettings
from nodeyard.engine.state.policy import (
    AutoReady,
    ClusterPolicy,
    ImagePolicy,
    PlacementPolicy,
    Policy,
    ProviderLabel,
    ProviderPolicy,
    RunnerPolicy,
    TenantPolicy,
    UsagePolicy,
    WarmPool,
)
from nodeyard.model.usage_totals import DAY
from nodeyard.runtime.drivers.adapter import DriverAdapter
from nodeyard.sdk import Driver, HostInventory, NodeDeleter, NodeLauncher, Options
from nodeyard.util import limits
from nodeyard.util.text import listed


def engine_policy(
    settings: Settings, providers: dict[str, ProviderPolicy], *, permanent: bool
) -> Policy:
    pools = {label: WarmPool() for policy in providers.values() for label in policy.labels}
    if permanent:
        for label, pool in settings.labels.items():
            pools[label] = _warm_pool(pool)
    leases = settings.leases
    return Policy(
        pools=pools,
        providers=providers,
        ttl=leases.ttl,
        queue_timeout=leases.queue_timeout,
        clusters={name: ClusterPolicy(**dict(each)) for name, each in settings.clusters.items()},
        images={name: ImagePolicy(**dict(each)) for name, each in settings.images.items()},
        permanent=permanent,
        tenants={name: _tenant(each) for name, each in settings.tenants.items()},
        usage=UsagePolicy(
            days=math.ceil(settings.usage.keep / DAY), max_size=settings.usage.max_size
        ),
        webhooks=tuple(settings.webhooks),
        runners={
            each.pool_id(name): _runners(name, each) for name, each in settings.runners.items()
        },
    )


def _warm_pool(settings: LabelSettings) -> WarmPool:
    schedule, auto = settings.schedule, settings.auto_ready
    given = dict(settings)
    given.update(
        schedule=schedule and schedule.plain(), auto_ready=auto and AutoReady(**dict(auto))
    )
    return WarmPool(**given)


def _runners(name: str, settings: RunnerSettings) -> RunnerPolicy:
    given = dict(settings)
    given.update(name=name, command=tuple(settings.command or ()))
    return RunnerPolicy(**{each.name: given[each.name] for each in fields(RunnerPolicy)})


def provider_policy(adapter: DriverAdapter, config: ProviderConfig) -> ProviderPolicy:
    settings, driver = config.settings, adapter.driver
    quick = _seconds(driver, "poll_interval", 0.001)
    idle = _seconds(driver, "idle_poll_interval", 0.001)
    poll_interval = settings.poll_interval or quick
    probes = settings.ready_check != "none"
    finishes = overrides(driver.launcher, NodeLauncher, "finish")
    return ProviderPolicy(
        driver=settings.driver,
        location=adapter.sanitizer.text(driver.location()),
        revision=adapter.revision,
        priority=settings.priority,
        limits=settings.limits,
        labels={
            name: ProviderLabel(
                recipe=_digest(options, config.ready_commands.get(name)),
                limits=config.label_limits[name],
                image=config.image_of(name),
                price=config.prices.get(name),
            )
            for name, options in config.labels.items()
        },
        workers=settings.workers,
        launch_retries=settings.launch_retries,
        launch_timeout=settings.launch_timeout,
        delete_timeout=settings.delete_timeout,
        call_timeout=settings.call_timeout,
        listing_lag=_seconds(driver, "listing_lag", 0),
        poll_interval=poll_interval,
        idle_poll_interval=settings.idle_poll_interval or max(idle, poll_interval),
        prepares=overrides(driver.launcher, NodeLauncher, "prepare"),
        checks=probes or finishes or bool(config.ready_commands),
        probes=probes,
        has_own_probe=overrides(driver.launcher, NodeLauncher, "probe"),
        probes_before_lease=bool(adapter.launcher.probe_before_lease),
        assigns=_assigns(adapter),
        has_notices=overrides(driver.launcher, NodeLauncher, "list_notices"),
        has_resources=overrides(driver.deleter, NodeDeleter, "list_resources"),
        scales=adapter.scaler is not None,
        drain_is_final=bool(adapter.scaler and adapter.scaler.drain_is_final),
        uploads=adapter.uploader is not None,
        has_hosts=adapter.inventory is not None,
        placement=_placement(adapter, config),
        migrates=bool(
            adapter.inventory and overrides(type(adapter.inventory), HostInventory, "migrate")
        ),
        group_types=tuple(adapter.launcher.group_types),
        admins_only=config.admins_only,
    )


def _assigns(adapter: DriverAdapter) -> bool:
    launcher = adapter.launcher
    return bool(launcher.wants_holder) and overrides(type(launcher), NodeLauncher, "assign")


def _placement(adapter: DriverAdapter, config: ProviderConfig) -> PlacementPolicy:
    settings = config.settings.placement
    unusable = settings.model_fields_set - {"dead_after", "max_silent"}
    if adapter.inventory is None and unusable:
        keys = listed(sorted(name.replace("_", "-") for name in unusable))
        raise ValueError(f"its placement sets {keys}, but it has no host inventory in use")
    return PlacementPolicy(
        spread=settings.strategy == "spread",
        heartbeats=settings.liveness == "heartbeat",
        **settings.model_dump(exclude={"strategy", "liveness"}),
    )


def _tenant(settings: TenantSettings) -> TenantPolicy:
    # Stacks never expire, so by default a tenant with a `longest-lease` may not create them.
    stacks = settings.longest_lease is None if settings.stacks is None else settings.stacks
    return TenantPolicy(**dict(settings.model_copy(update={"stacks": stacks})))


def _seconds(driver: Driver, name: str, least: float) -> float:
    value = getattr(driver, name)
    if not isinstance(value, int | float) or not least <= value <= limits.DURATION_SECONDS:
        raise TypeError(f"its {name} must be a number of seconds from {least} up, not {value!r}")
    return float(value)


def _digest(options: Options, ready_command: str | None = None) -> str:
    # Defaults are left out, so that a new driver option does not outdate the warm nodes.
    dump = options.model_dump(mode="json", exclude_defaults=True, fallback=repr)
    if ready_command:
        dump["ready-command"] = ready_command
    return hashlib.sha256(json.dumps(dump, sort_keys=True).encode()).hexdigest()[:12]
