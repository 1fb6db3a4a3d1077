"""Converts Nodepool's AWS providers."""

from nodeyard.config.nodepool import amounts, provider_images
from nodeyard.config.nodepool.disk_images import DiskImages
from nodeyard.config.nodepool.drafts import Draft
from nodeyard.config.nodepool.pools import Pool
from nodeyard.config.nodepool.values import Value

# Nodepool's defaults.
_CALLS_A_SECOND = 2
_LAUNCH_SECONDS, _BOOT_SECONDS = 3600, 180


def convert(pools: list[Pool], images: DiskImages) -> None:
    """Convert the pools of one provider."""
    provider = pools[0].provider
    uploads, cloud_images = provider["diskimages"].named(), provider["cloud-images"].named()

    def take_label(label: Draft, pool: Pool) -> tuple[Value | None, Value | None]:
        if own := provider_images.take_disk_image(label, images):
            image = uploads.get(own)
        elif image := cloud_images.get(label.entry["cloud-image"].text() or ""):
            _take_cloud_image(label, image)
        if image:
            label.copy("user", image["username"])
        _take_instance(label, pool.entry)
        return image, provider_images.take_login(label, image, pool.entry["host-key-checking"])

    provider_images.take_pools(pools, _take_settings, take_label)
    provider_images.take_uploads(pools, uploads)
    provider_images.leave_out_unused(pools, cloud_images)
    for pool in pools:
        _take_architecture(pool, uploads)


def _take_settings(pool: Pool) -> None:
    provider, entry, options = pool.provider, pool.entry, pool.options
    options.copy("region", provider["region-name"])
    options.copy("profile", provider["profile-name"])
    options.copy("subnets", entry["subnet-id"], Value.texts)
    options.copy("zones", entry["availability-zone"], Value.texts)
    options.copy("use-private-ip", entry["use-internal-ip"], Value.flag)
    pool.take_limits("max-servers", "max-cores", "max-ram", inherited=True)
    pool.take_retries()
    if (rate := provider["rate"].number_or(_CALLS_A_SECOND)) > 0:
        pool.settings.put("rate", amounts.rate(pool.share / rate), provider["rate"])
    launch, boot = provider["launch-timeout"], provider["boot-timeout"]
    seconds = launch.number_or(_LAUNCH_SECONDS) + boot.number_or(_BOOT_SECONDS)
    pool.settings.put("launch-timeout", amounts.duration(seconds), launch or boot)


def _take_cloud_image(label: Draft, image: Value) -> None:
    label.copy("image", image["image-id"])
    for entry in image["image-filters"].entries():
        name, values = (entry["name"] or entry["Name"]).text(), entry["values"] or entry["Values"]
        if name == "name" and len(values.entries()) == 1:
            label.put("image", next(iter(values.texts()), None), values)
        elif name in ("owner-id", "owner-alias"):
            label.copy("image-owners", values, Value.texts)
        else:
            entry.leave_out("an AMI is chosen by one pattern for its name, and by its owners")
    if image["image-filters"] and "image-owners" not in label.values:
        image["image-filters"].note(
            "only your own and Amazon's AMIs now match; name any other owner in `image-owners`"
        )


def _take_instance(label: Draft, pool: Value) -> None:
    entry, fleet = label.entry, label.entry["fleet"]
    types = entry["instance-type"] or fleet["instance-types"]
    label.copy("instance-types", types, Value.texts)
    if fleet["allocation-strategy"].text() not in (None, "prioritized"):
        fleet["allocation-strategy"].note("the instance types are now tried in the order given")
    if entry["use-spot"].flag():
        label.put("markets", ["spot"], entry["use-spot"])
    label.copy("security-groups", pool["security-group-id"], Value.texts)
    public = pool["public-ip-address"] or pool["public-ipv4"]
    label.put("public-ip", public.flag() is not False, public)
    profile = entry["iam-instance-profile"]
    label.copy("instance-profile", profile["name"] or profile["arn"])
    volume = {
        "size": amounts.gibibytes(entry["volume-size"].number()),
        "type": entry["volume-type"].text(),
        "iops": entry["iops"].number(),
        "throughput": entry["throughput"].number(),
    }
    label.put("root-volume", {key: each for key, each in volume.items() if each}, entry)
    label.copy("ebs-optimized", entry["ebs-optimized"], Value.flag)
    label.copy("key-pair", entry["key-name"])
    label.copy("user-data", entry["userdata"])
    label.copy("tags", entry["tags"], Value.text_mapping)
    label.copy("imdsv2", entry["imdsv2"])
    if not entry["imdsv2"]:
        pool.note("instances now require IMDSv2; for an old image, set `imdsv2: optional`")


def _take_architecture(pool: Pool, entries: dict[str, Value]) -> None:
    origins = [entries[name]["architecture"] for name in pool.uploads if name in entries]
    named = {origin.text() or "x86_64": origin for origin in origins}
    if len(named) > 1:
        pool.provider["diskimages"].note(
            "a provider's uploads share one `image-architecture`; give the others a second provider"
        )
    elif "arm64" in named:
        pool.options.put("image-architecture", "arm64", named["arm64"])
