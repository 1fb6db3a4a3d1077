"""From settings and drivers to the policy that the engine gets."""

import hashlib
import json

from nodeyard import limits
from nodeyard.config.loading import ProviderConfig
from nodeyard.config.plugins import overrides
from nodeyard.config.settings import Settings, TenantSettings
from nodeyard.engine.policy import (
    ClusterPolicy,
    ImagePolicy,
    PlacementPolicy,
    Policy,
    ProviderLabel,
    ProviderPolicy,
    TenantPolicy,
    WarmPool,
)
from nodeyard.runtime.backend import Backend
from nodeyard.sdk import Driver, HostInventory, NodeDeleter, NodeLauncher, Options
from nodeyard.text import listed


def whole_policy(
    settings: Settings, providers: dict[str, ProviderPolicy], *, lasting: bool
) -> Policy:
    pools = {label: WarmPool() for policy in providers.values() for label in policy.labels}
    if lasting:
        for label, pool in settings.labels.items():
            pools[label] = WarmPool(min_ready=pool.min_ready, max_ready_age=pool.max_ready_age)
    leases = settings.leases
    return Policy(
        pools=pools,
        providers=providers,
        ttl=leases.ttl,
        queue_timeout=leases.queue_timeout,
        clusters={name: ClusterPolicy(**dict(each)) for name, each in settings.clusters.items()},
        images={name: ImagePolicy(**dict(each)) for name, each in settings.images.items()},
        lasting=lasting,
        tenants={name: _tenant(each) for name, each in settings.tenants.items()},
    )


def provider_policy(backend: Backend, config: ProviderConfig) -> ProviderPolicy:
    settings, driver = config.settings, backend.driver
    quick, idle = (
        _seconds(driver, name, 0.001) for name in ("poll_interval", "idle_poll_interval")
    )
    poll_interval = settings.poll_interval or quick
    return ProviderPolicy(
        driver=settings.driver,
        location=backend.present.text(driver.location()),
        revision=backend.revision,
        priority=settings.priority,
        limits=settings.limits,
        labels={
            name: ProviderLabel(
                recipe=_digest(options),
                limits=config.label_limits[name],
                image=config.image_of(name),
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
        checks=settings.ready_check != "none" or overrides(driver.launcher, NodeLauncher, "finish"),
        has_resources=overrides(driver.deleter, NodeDeleter, "list_resources"),
        scales=backend.scaler is not None,
        drain_is_final=bool(backend.scaler and backend.scaler.drain_is_final),
        uploads=backend.uploader is not None,
        has_hosts=backend.inventory is not None,
        placement=_placement(backend, config),
        migrates=bool(
            backend.inventory and overrides(type(backend.inventory), HostInventory, "migrate")
        ),
        group_types=tuple(backend.launcher.group_types),
        admins_only=bool(
            driver.admins_only if settings.admins_only is None else settings.admins_only
        ),
    )


def _placement(backend: Backend, config: ProviderConfig) -> PlacementPolicy:
    settings = config.settings.placement
    if backend.inventory is None and (
        idle := settings.model_fields_set - {"dead_after", "max_silent"}
    ):
        keys = listed(sorted(name.replace("_", "-") for name in idle))
        raise ValueError(f"its placement sets {keys}, but it has no host inventory in use")
    return PlacementPolicy(
        spread=settings.strategy == "spread",
        heartbeats=settings.liveness == "heartbeat",
        **settings.model_dump(exclude={"strategy", "liveness"}),
    )


def _tenant(settings: TenantSettings) -> TenantPolicy:
    # A stack never expires, so it would be a way round the longest lease.
    stacks = settings.longest_lease is None if settings.stacks is None else settings.stacks
    return TenantPolicy(**dict(settings.model_copy(update={"stacks": stacks})))


def _seconds(driver: Driver, name: str, least: float) -> float:
    value = getattr(driver, name)
    if not isinstance(value, int | float) or not least <= value <= limits.DURATION_SECONDS:
        raise TypeError(f"its {name} must be a number of seconds from {least} up, not {value!r}")
    return float(value)


def _digest(options: Options) -> str:
    # Without the defaults, a driver that gains an option does not outdate its warm nodes.
    dump = options.model_dump(mode="json", exclude_defaults=True, fallback=repr)
    return hashlib.sha256(json.dumps(dump, sort_keys=True).encode()).hexdigest()[:12]
