"""Converts what Nodepool's clouds share: a provider's images, and the logins that they give."""

from collections.abc import Callable

from nodeyard.config.nodepool.disk_images import DiskImages
from nodeyard.config.nodepool.drafts import Draft
from nodeyard.config.nodepool.pools import Pool
from nodeyard.config.nodepool.values import Value

_OVER_SSH = ("ssh", "network_cli")


def take_pools(
    pools: list[Pool],
    take_settings: Callable[[Pool], None],
    take_label: Callable[[Draft, Pool], tuple[Value | None, Value | None]],
) -> None:
    """`take_label` returns the provider's entry for the image, and the result of `take_login`."""
    for pool in pools:
        take_settings(pool)
        unprobed = []
        for name, entry in pool.entry["labels"].named().items():
            label = Draft(entry)
            image, excuse = take_label(label, pool)
            if not pool.add_label(name, label):
                continue
            unprobed += [excuse] if excuse else []
            if own := entry["diskimage"].text():
                boot_upload(pool, name, own, image)
        take_probe(pool, unprobed)


def take_disk_image(label: Draft, images: DiskImages) -> str | None:
    """Return the name of the disk image that the label boots, if it boots one."""
    if own := label.entry["diskimage"].text():
        label.put("image", "unnamed", label.entry["diskimage"])  # images are named last
        label.put("user", *images.user(own))
    return own


def boot_upload(pool: Pool, label: str, name: str, image: Value | None) -> None:
    """Have a label boot a disk image. `image` is the provider's entry for it."""
    origin = pool.labels[label].entry["diskimage"]
    pool.boots[label] = name
    pool.uploads[name] = image or origin
    if not image:
        origin.note("now uploaded here, though the provider did not list it")


def take_login(label: Draft, image: Value | None, checking: Value) -> Value | None:
    """Copy the login settings. Return the value that turns the SSH check off, if any does."""
    excuse = checking if checking.flag() is False else None
    if excuse:
        label.put("host-key-checking", False, excuse)
    if not image:
        return excuse
    kind = image["connection-type"]
    if (kind.text() or "ssh") != "ssh":
        kind.note("left out: a cloud node's connection always has the type `ssh`")
    if (kind.text() or "ssh") not in _OVER_SSH:
        return kind
    label.copy("ssh-port", image["connection-port"], Value.number)
    return excuse


def take_probe(pool: Pool, unprobed: list[Value]) -> None:
    if unprobed and len(unprobed) == len(pool.labels):
        pool.settings.put("ready-check", "none", unprobed[0])
        return
    for excuse in unprobed:
        excuse.note(
            "these nodes are now ready only once SSH answers, as the pool's others are; if it "
            "never does, move their labels to a provider with `ready-check: none`"
        )


def take_uploads(pools: list[Pool], uploads: dict[str, Value]) -> None:
    """Assign each image that no label boots to the first pool, unless it is paused."""
    booted = {name for pool in pools for name in pool.uploads}
    for name, entry in uploads.items():
        paused = entry["pause"].flag()
        if name in booted and paused:
            entry["pause"].leave_out("uploads to one provider cannot be paused")
        elif paused:
            entry.leave_out("it is paused, and no label boots it")
        elif name not in booted:
            pools[0].uploads[name] = entry
            for key in ("config-drive", "connection-type", "connection-port"):
                if entry[key]:
                    entry[key].leave_out("no label here boots the image")


def leave_out_unused(pools: list[Pool], cloud_images: dict[str, Value]) -> None:
    used = {
        label.entry["cloud-image"].text()
        for pool in pools
        for name, label in pool.labels.items()
        if name not in pool.boots
    }
    for name, entry in cloud_images.items():
        if name not in used:
            entry.leave_out("no label here boots it")
