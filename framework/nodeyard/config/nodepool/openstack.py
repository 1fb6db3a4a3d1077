"""Converts Nodepool's OpenStack providers."""

from nodeyard.config.nodepool import amounts, provider_images
from nodeyard.config.nodepool.disk_images import DiskImages
from nodeyard.config.nodepool.drafts import Draft
from nodeyard.config.nodepool.pools import LIMITS, Pool
from nodeyard.config.nodepool.values import Value

# Nodepool's defaults.
_SECONDS_BETWEEN_CALLS = 1
_LAUNCH_SECONDS, _BOOT_SECONDS = 3600, 60
_VOLUME_GIBIBYTES = 50


def convert(pools: list[Pool], images: DiskImages) -> None:
    """Convert the pools of one provider."""
    provider = pools[0].provider
    uploads, cloud_images = provider["diskimages"].named(), provider["cloud-images"].named()

    def take_label(label: Draft, pool: Pool) -> tuple[Value | None, Value | None]:
        _take_flavor(label)
        own = provider_images.take_disk_image(label, images)
        image = uploads.get(own) if own else _take_cloud_image(label, cloud_images)
        _take_server(label, pool.entry)
        checking = label.entry["host-key-checking"] or pool.entry["host-key-checking"]
        excuse = provider_images.take_login(label, image, checking)
        if image:
            label.put("config-drive", image["config-drive"].flag() or None, image["config-drive"])
        return image, excuse

    provider_images.take_pools(pools, _take_settings, take_label)
    provider_images.take_uploads(pools, uploads)
    provider_images.leave_out_unused(pools, cloud_images)


def _take_settings(pool: Pool) -> None:
    provider, settings = pool.provider, pool.settings
    if not (cloud := provider["cloud"].text()):
        provider.note("it names no `cloud`, so clouds.yaml needs one with the provider's name")
    pool.options.put("cloud", cloud or provider["name"].text(), provider["cloud"])
    pool.options.copy("region", provider["region-name"])
    pool.options.copy("zones", pool.entry["availability-zones"], Value.texts)
    pool.take_limits(*LIMITS)
    pool.take_retries()
    if (gap := provider["rate"].number_or(_SECONDS_BETWEEN_CALLS)) > 0:
        settings.put("rate", amounts.rate(gap * pool.share), provider["rate"])
    launch, boot = provider["launch-timeout"], provider["boot-timeout"]
    seconds = launch.number_or(_LAUNCH_SECONDS) + boot.number_or(_BOOT_SECONDS)
    settings.put("launch-timeout", amounts.duration(seconds), launch or boot)


def _take_flavor(label: Draft) -> None:
    least, flavor = label.entry["min-ram"], label.entry["flavor-name"]
    if not (memory := least.number()):
        label.copy("flavor", flavor)
        return
    label.put("memory", amounts.mebibytes(memory), least)
    if flavor:
        flavor.leave_out(
            "with `min-ram`, Nodepool matches it as part of a name, but now any flavor with that "
            "`memory` can be chosen; put the whole name in `flavor` instead"
        )


def _take_cloud_image(label: Draft, cloud_images: dict[str, Value]) -> Value | None:
    origin = label.entry["cloud-image"]
    name = origin.text()
    if image := cloud_images.get(name or ""):
        label.copy("image", image["image-id"] or image["image-name"] or image["name"])
        label.copy("user", image["username"])
    elif name:
        label.put("image", name, origin)
        origin.note("it is not under `cloud-images`, so it is used as the cloud's image name")
    return image


def _take_server(label: Draft, pool: Value) -> None:
    entry = label.entry
    label.copy("networks", entry["networks"] or pool["networks"], Value.texts)
    label.copy("security-groups", pool["security-groups"], Value.texts)
    floating = pool["auto-floating-ip"]
    if (wanted := floating.flag()) is None:
        pool.note(
            "Nodepool adds a floating IP where one seems needed; if these servers had one, give "
            "the labels `floating-ip: true`"
        )
    elif wanted:
        label.put("floating-ip", True, floating)
        floating.note("every server now gets a floating IP, and not only one that needs it")
    if entry["boot-from-volume"].flag():
        size = entry["volume-size"].number_or(_VOLUME_GIBIBYTES)
        label.put("boot-volume", amounts.gibibytes(size), entry["volume-size"])
    elif entry["volume-size"]:
        entry["volume-size"].leave_out("it has no effect without `boot-from-volume`")
    label.copy("key-pair", entry["key-name"])
    label.copy("metadata", entry["instance-properties"], Value.text_mapping)
    label.copy("user-data", entry["userdata"])
