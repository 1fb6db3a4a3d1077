"""Checks that the providers and labels which other settings refer to exist and are suitable."""

from collections.abc import Iterator, Mapping

from nodeyard.config.settings import Settings
from nodeyard.placement.errors import Place
from nodeyard.sdk import Driver
from nodeyard.util.text import listed, quote, suggestion


def faults(settings: Settings, drivers: Mapping[str, type[Driver]]) -> Iterator[tuple[Place, str]]:
    """Yield each bad reference. `drivers` is keyed by provider, and omits invalid providers."""

    def lack(name: str, part: str, job: str) -> str | None:
        if name not in settings.providers:
            return f"there is no provider {quote(name)}{suggestion(name, settings.providers)}"
        if name in drivers and getattr(drivers[name], part) is None:
            return f"the driver {settings.providers[name].driver} of provider {name} cannot {job}"
        return None

    made = {label for provider in settings.providers.values() for label in provider.labels}
    for name, cluster in settings.clusters.items():
        if cause := lack(cluster.manager, "scaler", "manage a cluster"):
            yield ("clusters", name, "manager"), cause
        if (label := cluster.label) is not None and label not in made:
            cause = f"no provider makes the label {quote(label)}{suggestion(label, made)}"
            yield ("clusters", name, "label"), cause
        elif label in settings.labels:
            pool = settings.labels[label].model_dump(by_alias=True)
            cause = f"warm nodes would join cluster {name}, and could be deleted while running work"
            for key in filter(pool.get, ("min-ready", "schedule", "auto-ready")):
                yield ("labels", label, key), f"{cause}; raise the cluster's min-size"
    for name, tenant in settings.tenants.items():
        for label in (label for label in tenant.labels or () if label not in made):
            cause = f"no provider makes the label {quote(label)}{suggestion(label, made)}"
            yield ("tenants", name, "labels"), cause
    yield from _runner_faults(settings, made)
    for name, webhook in settings.webhooks.items():
        if settings.tenants and webhook.tenant not in (None, "default", *settings.tenants):
            hint = suggestion(webhook.tenant or "", settings.tenants)
            yield ("webhooks", name, "tenant"), f"there is no tenant {quote(webhook.tenant)}{hint}"
    for name, image in settings.images.items():
        for provider in image.providers:
            if cause := lack(provider, "uploader", "upload images"):
                yield ("images", name, "providers"), cause
                continue
            uploader = drivers[provider].uploader if provider in drivers else None
            if uploader and uploader.formats and image.format not in uploader.formats:
                cause = f"provider {provider} takes no {image.format} images"
                yield ("images", name, "format"), f"{cause}, only {listed(uploader.formats)}"
            made_here = settings.providers[provider].labels.items()
            booting = {
                label for label, options in made_here if (options or {}).get("image") == name
            }
            if booting and booting <= {cluster.label for cluster in settings.clusters.values()}:
                yield (
                    ("images", name, "providers"),
                    f"on {provider}, only a cluster's label boots this image, so the node that "
                    "checks a new version would join the cluster and could be deleted while "
                    "running work; add a label there that boots it and joins no cluster",
                )


def _runner_faults(settings: Settings, made: set[str]) -> Iterator[tuple[Place, str]]:
    for name, pool in settings.runners.items():
        label, tenant = pool.label, settings.tenants.get(pool.tenant)
        if label not in made:
            cause = f"no provider makes the label {quote(label)}{suggestion(label, made)}"
            yield ("runners", name, "label"), cause
        elif tenant and tenant.labels is not None and label not in tenant.labels:
            yield ("runners", name, "label"), f"tenant {pool.tenant} may not have this label"
        if settings.tenants and not tenant:
            hint = suggestion(pool.tenant, settings.tenants) or "; give the pool a `tenant`"
            yield ("runners", name), f"there is no tenant {quote(pool.tenant)}{hint}"
