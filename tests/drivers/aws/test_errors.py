"""The driver's reading of AWS's errors, in the form in which botocore raises them."""

import botocore.session
import pytest
from pydantic import ValidationError

from nodeyard_aws import errors, families
from nodeyard_aws.options import AwsLabel


def error_for(status, code, message="a cause"):
    reply = {"Error": {"Code": code, "Message": message}}
    return errors.from_reply("Act", reply | {"ResponseMetadata": {"HTTPStatusCode": status}}, 0)


@pytest.mark.parametrize(
    ("status", "code", "kind"),
    [
        (500, "InsufficientInstanceCapacity", "no-capacity"),
        (400, "InsufficientFreeAddressesInSubnet", "no-capacity"),
        (400, "Unsupported", "no-capacity"),
        (400, "VcpuLimitExceeded", "quota-exceeded"),
        (400, "MaxSpotInstanceCountExceeded", "quota-exceeded"),
        (503, "RequestLimitExceeded", "rate-limited"),
        (401, "AuthFailure", "auth-failed"),
        (403, "UnauthorizedOperation", "rejected"),
        (400, "InvalidInstanceID.NotFound", "not-found"),
        (404, "404", "rejected"),
        (400, "IdempotentParameterMismatch", "error"),
        (500, "InternalError", "error"),
        (503, "Unavailable", "error"),
    ],
)
def test_the_code_decides_and_not_the_status(status, code, kind):
    assert error_for(status, code).kind == kind


def test_each_error_that_botocores_model_gives_for_an_upload_is_typed():
    model = botocore.session.get_session().get_service_model("ebs")
    statuses = {each.name: each.metadata["error"]["httpStatusCode"] for each in model.error_shapes}
    assert {name: error_for(status, name).kind for name, status in statuses.items()} == {
        "AccessDeniedException": "rejected",
        "ConcurrentLimitExceededException": "rate-limited",
        "ConflictException": "error",
        "InternalServerException": "error",
        "RequestThrottledException": "rate-limited",
        "ResourceNotFoundException": "not-found",
        "ServiceQuotaExceededException": "quota-exceeded",
        "ValidationException": "rejected",
    }


def test_a_rate_limit_concerns_one_kind_of_call():
    assert error_for(503, "RequestLimitExceeded").this_kind_only


def test_an_error_about_a_signature_does_not_repeat_the_session_token():
    assert "secret" not in str(error_for(403, "InvalidSignatureException", "token:secret"))


def test_a_type_counts_against_its_familys_quota():
    types = (
        "m7i-flex.large",
        "im4gn.large",
        "inf2.xlarge",
        "vt1.3xlarge",
        "dl1.24xlarge",
        "u-6tb1.metal",
    )
    assert list(map(families.group_of, types)) == ["standard", "standard", "inf", "g", "dl", "u"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "either instance-types"),
        ({"cores": 1, "instance-types": "m5.large"}, "either instance-types"),
        ({"cores": 1, "tags": {"Nodeyard-node": "n-1"}}, "reserved"),
        ({"cores": 1, "user-data": b"x" * 16_385}, "EC2's limit"),
    ],
)
def test_a_label_that_cannot_work_is_refused(keys, message):
    with pytest.raises(ValidationError, match=message):
        AwsLabel(image="i", **keys)
