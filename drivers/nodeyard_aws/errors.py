"""Converts AWS's error responses to typed errors.

The status is not enough: EC2 answers 500 for a lack of capacity, and 503 for a rate limit.
"""

from collections.abc import Mapping
from typing import Any

from nodeyard.sdk import (
    AuthFailed,
    DriverError,
    NoCapacity,
    NotFound,
    QuotaExceeded,
    RateLimited,
    Rejected,
    Unsupported,
    http_error,
    retry_after,
)

# AWS refills its buckets of requests every second, and does not say how long to wait.
_PAUSE_SECONDS = 2.0
_THROTTLED = {
    "RequestLimitExceeded",
    "RequestThrottled",
    "RequestThrottledException",
    "Throttling",
    "ThrottlingException",
    "TooManyRequestsException",
    "ConcurrentLimitExceededException",
}
_BY_KIND: dict[type[DriverError], str] = {
    # `Unsupported` is the answer for an instance type that a zone does not offer.
    NoCapacity: "InsufficientInstanceCapacity InsufficientCapacity InsufficientHostCapacity "
    "InsufficientFreeAddressesInSubnet InsufficientAddressCapacity InsufficientVolumeCapacity "
    "UnfulfillableCapacity SpotMaxPriceTooLow Unsupported",
    QuotaExceeded: "VcpuLimitExceeded InstanceLimitExceeded MaxSpotInstanceCountExceeded "
    "VolumeLimitExceeded MaxIOPSLimitExceeded NetworkInterfaceLimitExceeded "
    "ResourceLimitExceeded ServiceQuotaExceededException",
    AuthFailed: "AuthFailure InvalidClientTokenId SignatureDoesNotMatch InvalidSignatureException "
    "UnrecognizedClientException ExpiredToken ExpiredTokenException RequestExpired",
    Unsupported: "UnsupportedOperation",
    # An earlier request with the same client token has taken effect.
    DriverError: "IdempotentParameterMismatch ConflictException",
}
_BY_CODE = {code: kind for kind, codes in _BY_KIND.items() for code in codes.split()}


class NameTaken(Rejected):
    """The account already has an AMI of that name."""


def from_reply(action: str, reply: Mapping[str, Any], now: float) -> DriverError:
    """Return the typed error for the `response` of botocore's ClientError."""
    error, metadata = reply.get("Error", {}), reply.get("ResponseMetadata", {})
    code, status = str(error.get("Code") or ""), metadata.get("HTTPStatusCode", 500)
    kind = _BY_CODE.get(code)
    # The message about a bad signature repeats the request, with its session token.
    words = "AWS does not accept the credentials" if kind is AuthFailed else error.get("Message")
    message = f"{action} failed with {code or status}: {words or 'AWS gave no cause'}"
    if code in _THROTTLED or status == 429:
        wait = retry_after(metadata.get("HTTPHeaders", {}).get("retry-after"), now)
        return RateLimited(message, retry_after=wait or _PAUSE_SECONDS, this_kind_only=True)
    if kind:
        return kind(message)
    if code == "InvalidAMIName.Duplicate":
        return NameTaken(message)
    if code.endswith((".NotFound", "NotFoundException")) or code == "InvalidAMIID.Unavailable":
        return NotFound(message)
    # A bare 404 means a wrong endpoint, and not that the instance is gone.
    return Rejected(message) if status == 404 else http_error(status, message)
