"""What a seed decides before anything runs: which features and faults are on, and the config."""

import random
from functools import cache

from nodeyard.sdk import DriverError
from nodeyard_fake import FakeDriver
from tests.support.runner_pools import pool
from tests.support.simulation import PLAIN_DRIVER, driver_with, provider
from tests.support.stacks import hosts

# Each with the share of seeds that have it. A fault that is always on would hide the others.
FEATURES = {
    "two-providers": 0.5,
    "pools": 0.6,
    "side-resources": 0.4,
    "zones": 0.25,
    "inventory": 0.2,
    "heartbeats": 0.3,
    "stacks": 0.3,
    "cluster": 0.2,
    "autoscale": 0.3,
    "images": 0.2,
    "probe-before-lease": 0.5,
    "ready-command": 0.25,
    "assign": 0.3,
}
# What a seed dwells on, with the features that it needs. An even mix seldom gets far with any.
THEMES = {
    "leases": (),
    "everything": (),
    "stacks": ("stacks", "inventory"),
    "cluster": ("cluster",),
    "images": ("images",),
}
# The fake cloud's own faults, each with its chance in one call.
CLOUD_FAULTS = {
    "launch-error": 0.1,
    "no-capacity": 0.1,
    "boot-failure": 0.1,
    "never-ready": 0.1,
    "lost-reply": 0.15,
    "ignored-delete": 0.2,
    "failed-listing": 0.05,
    "partial-listing": 0.15,
    "rate-limit": 0.005,
    "never-joins": 0.2,
    "segment-error": 0.1,
    "corrupt-segment": 0.05,
    "wrong-host": 0.15,
    "failed-migration": 0.35,
}
FAULTS = dict.fromkeys(CLOUD_FAULTS, 0.3) | {
    "failed-migration": 0.6,
    "crashes": 0.6,
    "failed-commits": 0.4,
    "slow-calls": 0.4,
    "hung-calls": 0.3,
    "late-launches": 0.3,
    "late-listings": 0.5,
    "outages": 0.4,
    "broken-servers": 0.4,
    "leaks": 0.2,
    "shrinking-quota": 0.4,
    "dead-hosts": 0.6,
    "clock-jumps": 0.3,
    "stalls": 0.2,
    "reloads": 0.5,
    "restores": 0.25,
    "stopped-servers": 0.3,
    "cut-off-configs": 0.2,
    "renames": 0.15,
    "copies": 0.15,
    "hung-guests": 0.4,
}
RULES = [
    (None, "host"),
    ("diversity", "host"),
    ("affinity", "host"),
    ("diversity", "rack"),
    ("affinity", "rack"),
    ("exclusivity", "host"),
]
LAUNCH_TIMEOUT, DELETE_TIMEOUT, DEAD_AFTER, QUEUE_TIMEOUT = 180, 240, 60, 600
HEARTBEAT_SECONDS = 25
_JOBS_SHARE, _FLOOD_SHARE, _MARKET_SHARE, _RUNNERS_SHARE = 0.25, 0.15, 0.25, 0.2
_SIZING_SHARE = 0.25
VARIANTS = {
    "spot": {"cores": 1, "list-price": 0.1},
    "on-demand": {"cores": 3, "list-price": 0.5},
    "lean": {"cores": 2},
}
RENAMED = "-renamed"


class World:
    def __init__(self, seed, jobs=True, flood=True, market=True, runners=True, sizing=True):
        self.seed = seed
        self.random = rng = random.Random(seed)
        self.on = {name for name, share in (FEATURES | FAULTS).items() if rng.random() < share}
        self.theme = rng.choice([*THEMES, "leases", "stacks"])
        self.on.update(THEMES[self.theme])
        if "inventory" not in self.on:
            self.on -= {"heartbeats", "dead-hosts"}
        if "cluster" not in self.on:
            self.on -= {"autoscale"}
        self.severity = rng.choice([0.5, 1, 1, 2.5])
        """What the chance of each fault is multiplied by."""
        self.names = ["east", "west"][: 1 + self.has("two-providers")]
        self.hosts = hosts(rng.choice([4, 6])) if self.has("inventory") else {}
        rules = RULES if self.hosts else RULES[:3]
        self.rules = {name: rng.choice(rules) for name in ("shop", "wiki")}
        plain = not (self.has("side-resources") or self.has("stacks"))
        self.driver = _driver(plain, final_drains=rng.random() < 0.5, assigns=self.has("assign"))
        self._providers = {name: self._provider(name) for name in self.names}
        self.image = {"format": "raw", "keep": rng.choice([1, 2]), "build": "a stand-in"}
        self.image |= (
            {"upload-timeout": "5m"}
            | rng.choice([{}, {}, {}, {"rebuild-age": "5m"}])
            | rng.choice([{}, {"check": "true"}])
        )
        self.jobs_random = random.Random(f"jobs {seed}")
        """Jobs draw from this one, so that they change nothing in a seed that has none."""
        if jobs and self.jobs_random.random() < _JOBS_SHARE:
            self.on.add("jobs")
        self.flood_random = random.Random(f"flood {seed}")
        if flood and self.flood_random.random() < _FLOOD_SHARE:
            self.on.add("flood")
        self.market_random = random.Random(f"market {seed}")
        if market and self.market_random.random() < _MARKET_SHARE:
            self.on.add("market")
            for section in self._providers.values():
                self._add_market(section)
        self.runners_random = draw = random.Random(f"runners {seed}")
        self.runner_pool = None
        # The runners' jobs have a follower of their own, so these seeds have no other jobs.
        if runners and draw.random() < _RUNNERS_SHARE and not self.has("jobs"):
            self.on.add("runners")
            self.runner_pool = pool(
                max=draw.choice([1, 2, 4]),
                min_idle=draw.choice([0, 0, 1]),
                idle_time="19s",  # it ends between two ticks of the forge
                connect_timeout="1m",
            )

        draw = random.Random(f"sizing {seed}")
        if sizing and draw.random() < _SIZING_SHARE:
            self.on.add("sizing")
        period = {"start": "23:52", "end": "00:03", "min-ready": draw.choice([0, 2])}
        self._sized_pool = {
            "auto-ready": {"max": draw.choice([1, 3]), "take-booting": draw.random() < 0.3},
            "schedule": {"time-zone": "UTC", "periods": [period]},
        }

    def has(self, name):
        return name in self.on

    def describe(self):
        features, faults = (
            [name for name in kind if name in self.on]
            for kind in ([*FEATURES, "jobs", "flood", "market", "runners", "sizing"], FAULTS)
        )
        return f"theme: {self.theme}; features: {', '.join(features)}\nfaults: {', '.join(faults)}"

    def calm_config(self, pools, runners=False):
        """Return the config for settling, in which nothing comes due by itself."""
        config = self.config() | {"labels": pools}
        for image in config.get("images", {}).values():
            image.pop("rebuild-age", None)
        if config.pop("runners", None) and runners:
            config["runners"] = {"ci": self.runner_pool | {"min-idle": 0}}
        return config

    def config(self):
        config = {"providers": dict(self._providers), "labels": self._pools()}
        config["leases"] = {"queue-timeout": f"{QUEUE_TIMEOUT}s"}
        if self.has("cluster"):
            cluster = {"manager": "east", "label": "worker", "max-size": 4, "join-timeout": "1m"}
            cluster |= {"autoscale": self.has("autoscale"), "idle-time": "1m"}
            config["clusters"] = {"ci": cluster}
        if self.has("images"):
            config["images"] = {"ubuntu": self.image | {"providers": self.names}}
        if self.has("runners"):
            config["runners"] = {"ci": self.runner_pool}
        if self.has("sizing"):
            config["labels"]["small"] = self._sized_pool
        return config

    def renamed_config(self, names):
        """Nobody asks for the renamed providers' label, so that the checks need not follow them."""
        config = {key: self.config()[key] for key in ("providers", "leases")} | {"labels": {}}
        for name in names:
            config["providers"][name + RENAMED] = config["providers"].pop(name) | {
                "labels": {"other": {"ports": int(self.has("side-resources"))}}
            }
        for name, section in config["providers"].items():
            labels = {key: each for key, each in section["labels"].items() if key != "booted"}
            config["providers"][name] = section | {"labels": labels}
        return config

    def edited_config(self):
        """Return the config as an operator might have changed it."""
        rng, config = self.random, self.config()
        providers, name = config["providers"], rng.choice(self.names)
        match rng.randrange(7):
            case 0 | 1:
                providers[name] = providers[name] | {"limits": self._limits()}
            case 2:
                labels = providers[name]["labels"]
                larger = labels | {"small": labels["small"] | {"cores": 2}}
                providers[name] = providers[name] | {"labels": larger}
            case 3 if len(providers) > 1:
                del providers[name]
                if name == "east":
                    config.pop("clusters", None)
            case 4:
                config.pop(rng.choice(["clusters", "images"]), None)
            case 5:
                config.pop("runners", None)
        if "images" in config:
            served = [each for each in providers if rng.random() < 0.9] or list(providers)
            config["images"] = {"ubuntu": self.image | {"providers": served}}
        return config

    def _add_market(self, section):
        rng, labels, options = self.market_random, section["labels"], section["options"]
        labels["mixed"] = {"variants": VARIANTS, "image": "stock-*"}
        labels["small"]["price"] = rng.choice([1, 2])
        options["stock"] = {"spot": rng.choice([0, 1, 3]), "on-demand": rng.choice([0, 2, 9])}
        options["faults"]["launch-rate-limit"] = rng.choice([0, 0.1])
        options["needs-publishing"] = True
        options["tag-holders"] = rng.random() < 0.5

    def _pools(self):
        if not self.has("pools"):
            return {}
        pools = {"small": {"min-ready": self.random.randrange(3), "max-ready-age": "5m"}}
        pools |= {"mixed": {"min-ready": 1}} if self.has("market") else {}
        return pools | ({"booted": {"min-ready": 1}} if self.has("images") else {})

    def _limits(self):
        rng = self.random
        return {
            "instances": rng.choice([4, 6, 9] if self.theme == "leases" else [5, 9])
        } | rng.choice([{}, {"cores": 12}])

    def _provider(self, name):
        rng, sides = self.random, self.has("side-resources")
        labels = {
            "small": {"cores": 1, "ports": int(sides)},
            "large": {"cores": 3, "address": sides}
            | rng.choice([{}, {"limits": {"instances": rng.choice([1, 2])}}]),
        }
        if self.has("ready-command"):
            labels["small"]["ready-command"] = "a stand-in"
        if self.has("images"):
            labels["booted"] = {"image": "ubuntu"}
        if self.has("cluster") and name == "east":
            labels["worker"] = {"cores": 2, "joins": True}
        options = {
            "seed": rng.randrange(10**6),
            "boot_time": f"{rng.choice([0, 0, 5, 30])}s",
            "delete_time": f"{rng.choice([0, 0, 15])}s",
            "join_time": f"{rng.choice([0, 10])}s",
            "migration_time": f"{rng.choice([0, 30])}s",
            "listing_lag": f"{rng.choice([5, 20]) * self.has('late-listings')}s",
            "live_migration": rng.random() < 0.7,
            "quota": {"cores": rng.choice([10, 100])},
            "reports_quota": rng.random() < 0.8,
            "late_quota_check": rng.random() < 0.5,
            "probe_before_lease": self.has("probe-before-lease"),
            "segment_size": "4KiB",
            "faults": {
                key: chance * self.severity for key, chance in CLOUD_FAULTS.items() if self.has(key)
            },
        }
        settings = {}
        if self.hosts and name == "east":
            options["hosts"] = self.hosts
            settings["placement"] = {
                "strategy": rng.choice(["pack", "spread"]),
                "dead-after": f"{DEAD_AFTER}s",
                "suspect-after": f"{2 * HEARTBEAT_SECONDS + 10}s",
                "liveness": "heartbeat" if self.has("heartbeats") else "driver",
            }
        elif self.has("zones"):
            options["zones"] = {"a": {"instances": 2}, "b": {}}
        return provider(
            labels,
            options,
            limits=self._limits(),
            workers=rng.choice([1, 2, 8]),
            ready_check=rng.choice(["driver", "none"]),
            launch_timeout=f"{LAUNCH_TIMEOUT}s",
            delete_timeout=f"{DELETE_TIMEOUT}s",
            call_timeout="30s",
            poll_interval=f"{rng.choice([3, 8, 8])}s",
            idle_poll_interval="60s",
            **settings,
        )


class _Command:
    """A stand-in for the process that runs an image's check, or a ready-command, on a node."""

    def __init__(self, cloud):
        self._cloud = cloud

    def collect(self, timeout):
        chance = self._cloud.behaviour.faults.never_ready
        if self._cloud.befalls(chance):
            raise DriverError("no login")
        return int(self._cloud.befalls(chance)), b"", b""


def _run_check(launcher, instance, command):
    return _Command(launcher.driver.cloud)


def _assign(launcher, instance, holder):
    launcher.driver.api().add_keys(instance.id, ())  # a call that can fail like any other


@cache
def _driver(plain, final_drains, assigns):
    driver = driver_with("uploader", PLAIN_DRIVER if plain else FakeDriver, concurrency=1)
    driver = driver_with("scaler", driver, drain_is_final=final_drains)
    if assigns:
        driver = driver_with("launcher", driver, assign=_assign)
    return driver_with("launcher", driver, execute=_run_check)
