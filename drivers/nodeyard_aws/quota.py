"""A label's variants, and the account's quotas of vCPUs."""

from collections.abc import Collection, Sequence

from nodeyard.sdk import Amounts, DriverError, QuotaSupport, Variant
from nodeyard_aws import families
from nodeyard_aws.api import QUOTAS
from nodeyard_aws.base import AwsBase
from nodeyard_aws.options import AwsLabel
from nodeyard_aws.prices import Prices

_TIMEOUT_SECONDS = 10.0


def variant_name(instance_type: str, market: str) -> str:
    return f"{instance_type}/{market}"


class AwsQuota(QuotaSupport):
    driver: AwsBase
    max_age = 300.0

    def __init__(self, driver: AwsBase) -> None:
        super().__init__(driver)
        self._prices = Prices(driver)
        self._limits: dict[str, float] = {}
        self._unreadable: set[str] = set()

    def limits(self) -> Amounts:
        """A quota that cannot be read keeps its last value, or is learnt from EC2's refusals."""
        context = self.context
        with context.deadline(min(_TIMEOUT_SECONDS, context.remaining() / 4)):
            for name in sorted(_quotas(self.driver.labels.values()) & families.QUOTA_CODES.keys()):
                try:
                    self._limits[name] = self._read(families.QUOTA_CODES[name])
                    self._unreadable.discard(name)
                except (DriverError, TimeoutError) as error:
                    if name not in self._unreadable:
                        context.log.warning("the quota of %s cannot be read: %s", name, error)
                    self._unreadable.add(name)
        return dict(self._limits)

    def cost(self, label: str, options: AwsLabel) -> Amounts:
        return self.driver.catalog.types_for(options)[0].cost(options.markets[0])

    def variants(self, label: str, options: AwsLabel) -> Sequence[Variant]:
        catalog = self.driver.catalog
        if options.image not in self.context.images:
            catalog.image(options)  # so that a missing AMI is reported before a lease needs it
        return [
            Variant(
                name=variant_name(each.name, market),
                cost=each.cost(market),
                price=self._prices.get(each.name, market),
            )
            for market in options.markets
            for each in catalog.types_for(options)
        ]

    @classmethod
    def resource_names(cls, labels: Collection[AwsLabel]) -> Collection[str]:
        return {"cores", "memory", *_quotas(labels)}

    def _read(self, code: str) -> float:
        reply = self.driver.api.call(QUOTAS, "get_service_quota", ServiceCode="ec2", QuotaCode=code)
        return float(reply["Quota"]["Value"])


def _quotas(labels: Collection[AwsLabel]) -> set[str]:
    return {
        families.resource_name(group, market)
        for label in labels
        for group in [*map(families.group_of, label.instance_types)] or [families.STANDARD]
        for market in label.markets
    }
