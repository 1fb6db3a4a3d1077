"""A simulation with one image, `ubuntu`, which the label `small` boots."""

from nodeyard.engine.images import versions
from tests.support.simulation import driver_with, provider

GOOD, BAD = b"boots" * 1000, b"does not boot" * 1000
QCOW2 = b"QFI\xfb\0\0\0\3" + bytes(504)
ONE_AT_A_TIME = driver_with("uploader", concurrency=1)


def booting(image="ubuntu", **settings):
    options = {"boot_time": "20s", "segment_size": "1KiB"} | settings.pop("options", {})
    return provider({"small": {"image": image}}, options, **settings)


class Images:
    def __init__(self, simulate, providers=None, pools=None, driver=ONE_AT_A_TIME, **settings):
        self.providers = providers or {"cloud": booting()}
        section = {"providers": list(self.providers), "format": "raw"}
        section |= {key.replace("_", "-"): value for key, value in settings.items()}
        self.sim = simulate(self.providers, pools, driver, sections={"images": {"ubuntu": section}})
        self.cloud = self.sim.cloud
        self.sim.checks.append(self._check_images_in_use)

    def begin(self, content=GOOD):
        """Add a version, and return its number."""
        files = self.sim.coordinator.image_files
        files.path(folder := files.new_folder()).write_bytes(content)
        return self.sim.do(versions.add, "ubuntu", files.checked(folder, "raw")).number

    def add(self, content=GOOD):
        """Add a version, and return its state once it has settled."""
        return self.settle(self.begin(content))

    def settle(self, number):
        self.sim.until(lambda: self.state_of(number) in ("ready", "failed"), within=7200)
        return self.state_of(number)

    def state_of(self, number):
        version = self.sim.state.versions.get(f"ubuntu:{number}")
        return version and versions.condition(self.sim.state, version)

    def held(self, name=None):
        """The numbers of the versions that a cloud really has, whole or not."""
        cloud = self.sim.clouds[name] if name else self.cloud
        return [int(image.name.split("-")[1]) for image in cloud.things("image") if image.name]

    def booted(self, node):
        """The number of the version that a node's server really runs."""
        things = {thing.id: thing for thing in self.sim.clouds[node.provider].things()}
        number = int(things[things[node.instance_id].parent].name.split("-")[1])
        assert node.image == f"ubuntu:{number}"
        return number

    def lease(self):
        """Lease a node for a moment, and say which version it ran."""
        lease = self.sim.active()
        number = self.booted(self.sim.node_of(lease))
        self.sim.release(lease)
        return number

    def files(self):
        return list((self.sim.config.settings.state_dir / "images").glob("*/*"))

    def _check_images_in_use(self):
        for cloud in self.sim.clouds.values():
            images = {image.id for image in cloud.things("image")}
            assert all(each.parent in images for each in cloud.things("server") if each.parent)
