"""The driver, called as the framework calls it."""

import secrets

from nodeyard.sdk import Command, Context, LaunchSpec, Owner, State
from nodeyard.testing import configs
from tests.support.processes import PATIENCE, eventually


class Provider:
    def __init__(self, directory, section, **context):
        config = configs.load({"providers": {"k8s": section}}, directory, {}).providers["k8s"]
        self.installation = secrets.token_hex(4)
        self.concealed = set()
        self.context = Context(
            provider="k8s", state_dir=directory, conceal=self.concealed.add, **context
        )
        self.driver = driver = config.driver(config.options, config.labels, self.context)
        self.launcher, self.deleter = driver.launcher(driver), driver.deleter(driver)
        self.quota, self.scaler = driver.quota(driver), driver.scaler(driver)
        self.inventory = driver.inventory(driver)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.driver.close()

    def spec(self, label, host=None):
        node = secrets.token_hex(5)
        tags = Owner(installation=self.installation, provider="k8s", node=f"n-{node}").tags()
        return LaunchSpec(
            name=f"nodeyard-{node}",
            tags=tags,
            label=label,
            options=self.driver.labels[label],
            host=host,
        )

    def launch(self, label, host=None):
        with self.driver.call():
            return self.launcher.launch(self.spec(label, host))

    def listing(self):
        return self.launcher.observe(self.installation)

    def hosts(self, listing=None):
        return {host.name: host for host in self.inventory.hosts(listing or self.listing())}

    def snapshot(self):
        self.quota.invalidate()
        return self.quota.snapshot(self.listing())

    def find(self, instance):
        return next((each for each in self.listing().ours if each.id == instance.id), None)

    def until(self, instance, condition, patience=PATIENCE):
        """Return the instance as a listing shows it once it meets the condition."""

        def look():
            found = self.find(instance)
            if found and condition(found):
                return found
            self.context.clock.sleep(0.1)
            return None

        return eventually(look, patience)

    def failure(self, instance):
        return self.until(instance, lambda found: found.state is State.FAILED).error

    def ready(self, label):
        spec = self.spec(label)
        return self.until(
            self.launcher.launch(spec),
            lambda found: self.launcher.probe(found) and self.launcher.finish(spec, found),
        )

    def start(self, instance, *argv, **env):
        return self.launcher.execute(instance, Command(argv=argv, env=env))

    def run(self, instance, *argv, **env):
        return self.start(instance, *argv, **env).collect(PATIENCE)
