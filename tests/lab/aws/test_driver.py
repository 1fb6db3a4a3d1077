"""The driver's calls, against moto as a stand-in for AWS."""

import base64
import hashlib
import json
import re

import pytest

from nodeyard.sdk import Holder, LaunchSpec, NoCapacity, Owner, Rejected, State, UploadSpec
from tests.support.aws import ZONES, ec2_error, tags_in
from tests.support.processes import ROOT

BLOCK = 512 << 10


def launch(driver, number=1, **fields):
    tags = Owner(installation="us", provider="ec2", node=f"n-{number}").tags()
    options = driver.labels["small"]
    spec = LaunchSpec(name=f"node-{number}", tags=tags, label="small", options=options, **fields)
    return driver.launcher(driver).launch(spec)


def snapshot(driver):
    return driver.quota(driver).snapshot(driver.launcher(driver).observe("us"))


def test_one_request_makes_the_instance_with_all_of_its_settings_and_tags(aws, tmp_path):
    label = {
        "security-groups": aws.group,
        "public-ip": False,
        "root-volume": {"size": (20 << 30) + 1, "type": "gp3"},
        "volumes": [{"device": "/dev/sdf", "size": 1 << 30, "encrypted": True}],
        "user-data": b"\x1f\x8b not text",
        "tags": {"team": "ci"},
    }
    with aws.driver(tmp_path, **label) as driver:
        launch(driver, zone=ZONES[1], variant="m5.large/spot")
    (sent,) = aws.sent("RunInstances")
    assert (
        sent.items()
        >= {
            "ClientToken": "node-1",
            "MetadataOptions.HttpTokens": "required",
            "InstanceMarketOptions.SpotOptions.SpotInstanceType": "one-time",
            "NetworkInterface.1.SubnetId": aws.subnets[1],
            "NetworkInterface.1.SecurityGroupId.1": aws.group,
            "NetworkInterface.1.AssociatePublicIpAddress": "false",
            "BlockDeviceMapping.1.Ebs.VolumeSize": "21",
            "BlockDeviceMapping.1.Ebs.DeleteOnTermination": "true",
            "BlockDeviceMapping.2.Ebs.DeleteOnTermination": "true",
        }.items()
    )
    assert base64.b64decode(sent["UserData"]) == label["user-data"]
    tagged = {sent[f"TagSpecification.{n}.ResourceType"]: tags_in(sent, n) for n in range(1, 5)}
    assert tagged.keys() == {"instance", "volume", "network-interface", "spot-instances-request"}
    assert all(Owner.of(tags) and tags["team"] == "ci" for tags in tagged.values())
    assert not aws.sent("CreateTags")


def test_a_refused_launch_is_sent_once(aws, tmp_path):
    full = ec2_error(500, "InsufficientInstanceCapacity")
    aws.refuse = lambda action, _: full if action == "RunInstances" else None
    with aws.driver(tmp_path) as driver, pytest.raises(NoCapacity):
        launch(driver)
    assert len(aws.sent("RunInstances")) == 1


def test_a_listing_has_every_page_and_stopped_instances_but_no_terminated_ones(aws, tmp_path):
    with aws.driver(tmp_path) as driver:
        stopped, gone, *rest = (launch(driver, number) for number in range(5))
        aws.ec2.stop_instances(InstanceIds=[stopped])
        aws.ec2.terminate_instances(InstanceIds=[gone])
        aws.page_size, launcher = 2, driver.launcher(driver)
        states = {each.id: each.state for each in launcher.list_instances()}
        assert states == {stopped: State.STOPPED} | dict.fromkeys(rest, State.RUNNING)
        assert {(each.instance_id, each.reclaimed) for each in launcher.list_notices()} == {
            (stopped, False),
            (gone, False),
        }


def test_cores_and_memory_give_the_smallest_types_in_each_market(aws, tmp_path):
    aws.prices = {"m5.large": 0.096}
    with aws.driver(tmp_path, cores=2, memory=8 << 30, markets=["spot", "on-demand"]) as driver:
        variants = snapshot(driver).variants["small"]
    types = ["m5.large", "m5a.large", "m6a.large", "m6i.large"]
    assert [each.name for each in variants] == [
        f"{t}/{m}" for m in ("spot", "on-demand") for t in types
    ]
    assert variants[0].cost == {
        "instances": 1,
        "cores": 2,
        "memory": 8 << 30,
        "standard-spot-cores": 2,
    }
    assert variants[0].price > 0
    assert [each.price for each in variants[4:6]] == [0.096, None]


def test_quotas_are_by_family_and_market_and_count_running_instances_of_others(aws, tmp_path):
    aws.quotas = {"L-1216C47A": 32, "L-34B43A08": 8, "L-DB2E81BA": 4}
    theirs = aws.ec2.run_instances(
        ImageId=aws.ami, InstanceType="c5.xlarge", MinCount=2, MaxCount=2
    )
    aws.ec2.stop_instances(InstanceIds=[theirs["Instances"][0]["InstanceId"]])
    label = {"instance-types": ["m5.large", "g4dn.xlarge"], "markets": ["spot", "on-demand"]}
    with aws.driver(tmp_path, **label) as driver:
        quota = snapshot(driver)
    assert quota.limits == {
        "standard-on-demand-cores": 32,
        "standard-spot-cores": 8,
        "g-on-demand-cores": 4,
    }
    assert quota.foreign["standard-on-demand-cores"] == 4


def test_labels_can_launch_without_the_rights_to_read_quotas_and_prices(aws, tmp_path):
    denied = ("GetServiceQuota", "GetProducts", "DescribeSpotPriceHistory")
    aws.refuse = lambda action, _: ec2_error(403, "Denied") if action in denied else None
    with aws.driver(tmp_path, markets=["spot", "on-demand"]) as driver:
        quota = snapshot(driver)
    assert (quota.limits, {each.price for each in quota.variants["small"]}) == ({}, {None})
    assert len(aws.sent("GetProducts")) == 1


def test_a_pattern_boots_the_newest_ami_of_a_trusted_owner_and_the_right_architecture(
    aws, tmp_path
):
    def add(name, year, **facts):
        return aws.add_ami(
            name, creation_date=aws.backend.amis[aws.ami].creation_date.replace(year=year), **facts
        )

    add("os-9", 2020)
    newest = add("os-10", 2021)
    add("os-arm", 2022, architecture="arm64")
    add("os-of-a-stranger", 2023, owner_id="111111111111")
    with aws.driver(tmp_path, image="os-*") as driver:
        launch(driver)
    assert aws.sent("RunInstances")[0]["ImageId"] == newest
    with aws.driver(tmp_path, image="none-*") as driver, pytest.raises(Rejected, match="no image"):
        launch(driver)


def test_the_holder_is_tagged_on_the_instance_and_its_volumes(aws, tmp_path):
    with aws.driver(tmp_path) as driver:
        launch(driver)
        launcher = driver.launcher(driver)
        launcher.assign(*launcher.list_instances(), Holder(tenant="ci", lease="l-1", nodes=1))
        things = [*launcher.list_instances(), *driver.deleter(driver).list_resources()]
    assert [(each.tags["nodeyard-tenant"], each.tags["nodeyard-lease"]) for each in things] == [
        ("ci", "l-1")
    ] * 2


def test_an_image_becomes_an_ami_without_its_empty_blocks_and_goes_with_its_snapshot(aws, tmp_path):
    (path := tmp_path / "disk").write_bytes(b"a" * BLOCK + bytes(BLOCK) + b"c")
    tags = {"nodeyard-upload": "u-1"}
    spec = UploadSpec(name="os-1-1", tags=tags, format="raw", path=path, size=2 * BLOCK + 1)
    with aws.driver(tmp_path) as driver:
        uploader = driver.uploader(driver)
        ami = uploader.upload(spec)
        (registered,) = aws.sent("RegisterImage")
        assert uploader.publish(spec, registered["BlockDeviceMapping.1.Ebs.SnapshotId"]) == ami
        assert [(each.id, each.usable) for each in uploader.list_images()] == [(ami, True)]
        launch(driver, image_id=ami)
        uploader.delete_image(ami)
        assert list(uploader.list_images()) == []
    blocks = sorted(action[-1] for action, _ in aws.requests if "/blocks/" in action)
    (completion,) = (headers for action, headers in aws.requests if "/completion/" in action)
    digests = (hashlib.sha256(each).digest() for each in (b"a" * BLOCK, b"c".ljust(BLOCK, b"\0")))
    assert (blocks, completion["X-Amz-Changedblockscount"]) == (["0", "2"], "2")
    assert (
        base64.b64decode(completion["X-Amz-Checksum"]) == hashlib.sha256(b"".join(digests)).digest()
    )


def test_the_policy_in_the_docs_allows_exactly_the_drivers_requests():
    page = (ROOT / "docs/providers/aws.md").read_text()
    policy = json.loads(re.search(r"```json\n(.*?)```", page, re.DOTALL)[1])
    allowed = {
        action.partition(":")[2] for each in policy["Statement"] for action in each["Action"]
    }
    source = "".join(path.read_text() for path in ROOT.glob("drivers/nodeyard_aws/*.py"))
    verbs = "describe|get|run|terminate|create|delete|register|deregister|start|put|complete"
    used = {name.title().replace("_", "") for name in re.findall(rf'"((?:{verbs})_\w+)"', source)}
    assert allowed == used - {"GetCallerIdentity"}
