"""Resolves a label to the region's instance types, AMIs and subnets."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from nodeyard.sdk import Amounts, Context, NoCapacity, Rejected, newest_image
from nodeyard_aws import families
from nodeyard_aws.api import Api, Record, filters, tags_of
from nodeyard_aws.options import OWN_PREFIX, AwsLabel, AwsOptions

UPLOAD_TAG = f"{OWN_PREFIX}upload"

_CACHE_SECONDS, _TYPES_SECONDS = 60.0, 86_400.0
_CHOSEN_TYPES = 4
_FILTER_VALUES = 100
# The compute, general and memory families, without burstable types or costly extras.
_PLAIN_TYPE = re.compile(r"[cmr]([5-9]|\d\d)[aig]?\.(medium|\d*x?large)")
_AMI = re.compile(r"ami-[0-9a-f]{8,17}")


@dataclass(frozen=True, slots=True)
class InstanceType:
    name: str
    cores: int
    memory: int
    architectures: list[str]

    @classmethod
    def of(cls, record: Record) -> "InstanceType":
        cores, memory = record["VCpuInfo"]["DefaultVCpus"], record["MemoryInfo"]["SizeInMiB"] << 20
        supported = record["ProcessorInfo"]["SupportedArchitectures"]
        return cls(record["InstanceType"], cores, memory, supported)

    def cost(self, market: str) -> Amounts:
        quota = families.resource_name(families.group_of(self.name), market)
        return {"cores": self.cores, "memory": self.memory, quota: self.cores}


class Catalog:
    """Answers are cached, so that a burst of launches asks only once."""

    def __init__(self, api: Api, options: AwsOptions, context: Context) -> None:
        self._api = api
        self._options = options
        self._context = context
        self._answers: dict[str, tuple[float, list[Record]]] = {}
        self._types: dict[str, InstanceType | None] = {}

    def types(self, names: Collection[str]) -> dict[str, InstanceType]:
        """Return those of the types that the region has."""
        unknown = iter(sorted(set(names) - self._types.keys()))
        while some := list(islice(unknown, _FILTER_VALUES)):
            found = map(InstanceType.of, self._list_types({"instance-type": some}))
            self._types = self._types | dict.fromkeys(some) | {each.name: each for each in found}
        return {name: each for name in names if (each := self._types.get(name))}

    def types_for(self, label: AwsLabel) -> list[InstanceType]:
        """Return the label's instance types, best first, or raise Rejected."""
        if label.instance_types:
            known = self.types(label.instance_types)
            if missing := [name for name in label.instance_types if name not in known]:
                raise Rejected(f"{self._options.region} has no instance type {missing[0]}")
            return list(known.values())
        patterns = {"instance-type": ["c*", "m*", "r*"]}
        listed = self._cached("types", lambda: self._list_types(patterns), _TYPES_SECONDS)
        fitting = [
            each
            for each in map(InstanceType.of, listed)
            if _PLAIN_TYPE.fullmatch(each.name) and label.architecture in each.architectures
            if each.cores >= (label.cores or 1) and each.memory >= (label.memory or 0)
        ]
        if not fitting:
            raise Rejected(
                "no instance type of the C, M or R family has that many cores and memory"
            )
        return sorted(fitting, key=lambda t: (t.cores, t.memory, t.name))[:_CHOSEN_TYPES]

    def image(self, label: AwsLabel, image_id: str | None = None) -> Record:
        """Return the AMI to boot, or raise Rejected. `image_id` is that of an upload."""
        name, types = image_id or label.image, self.types_for(label)
        if _AMI.fullmatch(name):
            found = self._images(Filters=filters({"image-id": name}))
            if not found:
                raise Rejected(f"{self._options.region} has no AMI {name} for this account")
            if misfit := next((t for t in types if not _boots(found[0], t)), None):
                raise Rejected(
                    f"{name} is for {found[0]['Architecture']}, and {misfit.name} is not"
                )
            return found[0]
        wanted = filters({"name": name, "state": "available"})
        by_id = {
            image["ImageId"]: image
            for image in self._images(Owners=label.image_owners, Filters=wanted)
            # Nodeyard's own uploads are booted only once they have passed their check.
            if UPLOAD_TAG not in tags_of(image) and all(_boots(image, each) for each in types)
        }
        dated = (
            (key, image["Name"], datetime.fromisoformat(image["CreationDate"]).timestamp())
            for key, image in by_id.items()
        )
        try:
            return by_id[newest_image(name, dated)]
        except Rejected as error:
            owners = ", ".join(label.image_owners)
            raise Rejected(f"{error} for its instance types, among those of {owners}") from None

    def subnets(self) -> list[Record]:
        """Return the subnets to launch in, best first."""
        ids, zones = self._options.subnets, self._options.zones
        wanted = filters({"subnet-id": ids} if ids else {"default-for-az": "true"})
        found = self._cached(
            "subnets",
            lambda: list(self._api.listing("describe_subnets", "Subnets", Filters=wanted)),
        )

        def rank(subnet: Record) -> tuple[int, int, str]:
            zone, key = subnet["AvailabilityZone"], subnet["SubnetId"]
            return zones.index(zone) if zones else 0, ids.index(key) if ids else 0, zone

        return sorted((s for s in found if not zones or s["AvailabilityZone"] in zones), key=rank)

    def subnet_in(self, zone: str | None) -> str:
        """Return the zone's subnet that has the most free addresses."""
        if not (subnets := self.subnets()):
            raise Rejected("there is no subnet to launch in; check `subnets` and `zones`")
        zone = zone or subnets[0]["AvailabilityZone"]
        if not (there := [each for each in subnets if each["AvailabilityZone"] == zone]):
            raise NoCapacity(f"there is no subnet in {zone}")
        return str(max(there, key=lambda each: each["AvailableIpAddressCount"])["SubnetId"])

    def forget(self) -> None:
        self._answers = {key: each for key, each in self._answers.items() if key == "types"}

    def _list_types(self, wanted: dict[str, list[str]]) -> list[Record]:
        action = "describe_instance_types"
        return list(self._api.listing(action, "InstanceTypes", Filters=filters(wanted)))

    def _images(self, **query: object) -> list[Record]:
        def ask() -> list[Record]:
            return list(self._api.listing("describe_images", "Images", MaxResults=1000, **query))

        return self._cached(str(query), ask)

    def _cached(
        self, question: str, ask: Callable[[], list[Record]], seconds: float = _CACHE_SECONDS
    ) -> list[Record]:
        now = self._context.clock.monotonic()
        answers = {key: each for key, each in self._answers.items() if each[0] > now}
        if question in answers:
            return answers[question][1]
        # An empty answer is not kept, since a new AMI can take a moment to be listed.
        if answer := ask():
            self._answers = answers | {question: (now + seconds, answer)}
        return answer


def _boots(image: Record, instance_type: InstanceType) -> bool:
    return image["Architecture"] in instance_type.architectures
