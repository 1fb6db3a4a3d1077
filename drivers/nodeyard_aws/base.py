"""What the driver's capabilities share."""

from collections.abc import Mapping

from nodeyard.sdk import Context, Driver
from nodeyard_aws.api import Api
from nodeyard_aws.catalog import Catalog
from nodeyard_aws.options import AwsLabel, AwsOptions


class AwsBase(Driver):
    options: AwsOptions
    labels: Mapping[str, AwsLabel]

    def __init__(
        self, options: AwsOptions, labels: Mapping[str, AwsLabel], context: Context
    ) -> None:
        super().__init__(options, labels, context)
        self.listing_lag = options.listing_lag
        self.api = Api(options, context)
        self.catalog = Catalog(self.api, options, context)
