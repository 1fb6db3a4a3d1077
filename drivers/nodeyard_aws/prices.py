"""The prices of instance types with Linux, in US dollars for an hour."""

import json
import math
from datetime import UTC, datetime

from nodeyard.sdk import DriverError
from nodeyard_aws.api import PRICING
from nodeyard_aws.base import AwsBase
from nodeyard_aws.options import SPOT

_FRESH_SECONDS, _RETRY_SECONDS, _TIMEOUT_SECONDS = 3600.0, 600.0, 5.0


class Prices:
    def __init__(self, driver: AwsBase) -> None:
        self._driver = driver
        self._context = driver.context
        self._known: dict[tuple[str, str], tuple[float, float | None]] = {}
        self._failed_at: dict[str, float] = {}

    def get(self, instance_type: str, market: str) -> float | None:
        """Return the last known price. Launches must go on while prices cannot be read."""
        context, key = self._context, (instance_type, market)
        now, (read_at, price) = context.clock.monotonic(), self._known.get(key, (-math.inf, None))
        is_failing = now < self._failed_at.get(market, -math.inf) + _RETRY_SECONDS
        if now < read_at + _FRESH_SECONDS or is_failing or not self._driver.options.read_prices:
            return price
        try:
            with context.deadline(min(_TIMEOUT_SECONDS, context.remaining() / 4)):
                read = self._spot if market == SPOT else self._on_demand
                price = max(read(instance_type), default=None)
            self._known[key] = now, price
        except (DriverError, TimeoutError, KeyError, ValueError) as error:
            self._failed_at[market] = now
            context.log.warning("%s prices cannot be read: %s", market, error)
        return price

    def _spot(self, instance_type: str) -> list[float]:
        """Return the price in each zone that may be used."""
        zones = {subnet["AvailabilityZone"] for subnet in self._driver.catalog.subnets()}
        history = self._driver.api.listing(
            "describe_spot_price_history",
            "SpotPriceHistory",
            InstanceTypes=[instance_type],
            ProductDescriptions=["Linux/UNIX"],
            StartTime=datetime.fromtimestamp(self._context.clock.time(), UTC),
        )
        return [float(each["SpotPrice"]) for each in history if each["AvailabilityZone"] in zones]

    def _on_demand(self, instance_type: str) -> list[float]:
        wanted = {
            "instanceType": instance_type,
            "regionCode": self._driver.options.region,
            "operatingSystem": "Linux",
            "preInstalledSw": "NA",
            "tenancy": "Shared",
            "capacitystatus": "Used",
        }
        terms = [{"Type": "TERM_MATCH", "Field": k, "Value": v} for k, v in wanted.items()]
        reply = self._driver.api.call(
            PRICING, "get_products", ServiceCode="AmazonEC2", Filters=terms
        )
        return [
            float(dimension["pricePerUnit"]["USD"])
            for product in map(json.loads, reply["PriceList"])
            for term in product["terms"].get("OnDemand", {}).values()
            for dimension in term["priceDimensions"].values()
        ]
