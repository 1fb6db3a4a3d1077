"""Upload one large image through Nodeyard and through openstacksdk, to the lab's Glance.

Run it with `make bench`. docs/operating/images.md has the figures and the method.
"""

import argparse
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from tests.support.labs import Lab
from tests.support.openstack import Project, provider
from tests.support.processes import Yard, eventually

MIB = 1 << 20
SEGMENT_MIB, CONCURRENCY = 8, 4


def write_image(path: Path, mebibytes: int) -> None:
    block = bytes(512) + os.urandom(MIB - 512)
    with path.open("wb") as file:
        for _ in range(mebibytes):
            file.write(block)


def memory(yard: Yard, field: str) -> float:
    status = Path(f"/proc/{yard.server.pid}/status").read_text()
    return int(re.findall(rf"{field}:\s+(\d+)", status)[0]) / 1024


def through_nodeyard(yard: Yard, image: Path, growths: list[float]) -> Callable[[], object]:
    """Upload, noting how the server grows. Return what deletes the image."""
    Path(f"/proc/{yard.server.pid}/clear_refs").write_text("5")  # starts the peak afresh
    before = memory(yard, "VmRSS")
    version = yard.client.add_image("big", image).version
    if (state := yard.client.get_image("big", version, wait=3600).state) != "ready":
        raise RuntimeError(f"the version is {state}")
    growths.append(memory(yard, "VmHWM") - before)

    def delete() -> None:
        yard.client.delete_image("big", version, force=True)
        eventually(lambda: not list(yard.client.images()))

    return delete


def through_the_sdk(project: Project, image: Path, verify: bool) -> Callable[[], object]:
    glance = project.service("image")
    made = glance.create_image(
        "peer",
        filename=str(image),
        disk_format="raw",
        validate_checksum=verify,
        allow_duplicates=True,
    )
    return partial(glance.delete_image, made.id)


def serving(directory: Path, section: dict[str, object]) -> Yard:
    directory.mkdir()
    images = {"big": {"providers": ["p"], "format": "raw"}}
    yard = Yard(directory).configure({"p": section}, images=images).start()
    eventually(lambda: next(yard.client.providers()).state == "ok")
    return yard


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mebibytes", type=int, default=2048)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    fake = {
        "driver": "fake",
        "options": {"directory": "cloud", "segment-size": f"{SEGMENT_MIB}MiB"},
    }
    streamed: list[float] = []
    segmented: list[float] = []
    with (
        tempfile.TemporaryDirectory() as scratch,
        Lab("openstack").running() as lab,
        closing(Project(lab, "lab")) as project,
        closing(serving(Path(scratch, "glance"), provider(lab))) as on_glance,
        closing(serving(Path(scratch, "fake"), fake)) as on_the_fake,
    ):
        write_image(image := Path(scratch, "image.raw"), given.mebibytes)
        ways = {
            "Nodeyard, verified": partial(through_nodeyard, on_glance, image, streamed),
            "create_image, verified": partial(through_the_sdk, project, image, True),
            "create_image, unverified": partial(through_the_sdk, project, image, False),
        }
        seconds: dict[str, list[float]] = {name: [] for name in ways}
        for _ in range(given.rounds):
            for name, upload in ways.items():
                os.sync()
                began = time.monotonic()
                delete = upload()
                seconds[name].append(time.monotonic() - began)
                delete()
        through_nodeyard(on_the_fake, image, segmented)()

    ours = statistics.median(seconds["Nodeyard, verified"])
    print(f"{given.mebibytes} MiB; the median of {given.rounds} rounds, on {os.cpu_count()} cores")
    for name, times in seconds.items():
        median, spread = statistics.median(times), f"{min(times):.1f} to {max(times):.1f}"
        print(f"{name:26}{median:6.1f} s ({spread}); Nodeyard takes {ours / median:.2f} of that")
    print(f"growth as one stream      {max(streamed):6.1f} MiB; the bound is 64")
    bound = 2 * CONCURRENCY * SEGMENT_MIB
    print(f"growth in segments        {max(segmented):6.1f} MiB; the bound is {bound}")


if __name__ == "__main__":
    main()
