"""Importing Nodepool's AWS providers."""

from tests.support.nodepool import imported


def aws(label=None, pool=None, provider=None, image=None):
    image = {"name": "stock", "username": "admin"} | (image or {"image-id": "ami-0123abcd"})
    label = label or {"cloud-image": "stock", "instance-type": "t3.small"}
    pool = {"name": "main", "labels": [{"name": "l"} | label]} | (pool or {})
    base = {"name": "p", "driver": "aws", "region-name": "eu-west-1", "cloud-images": [image]}
    return {"providers": [base | {"pools": [pool]} | (provider or {})]}


def test_a_pool_and_its_label_carry_over(tmp_path):
    label = {
        "cloud-image": "stock",
        "fleet": {
            "instance-types": ["m5.large", "m6i.large"],
            "allocation-strategy": "prioritized",
        },
        "use-spot": True,
        "key-name": "zuul",
        "volume-size": 80,
        "iam-instance-profile": {"name": "builder"},
        "imdsv2": "optional",
        "tags": {"team": "ci"},
    }
    pool = {
        "subnet-id": "subnet-0123abcd",
        "security-group-id": "sg-0123abcd",
        "public-ipv4": False,
    }
    result = imported(tmp_path, aws(label, pool, {"rate": 5, "max-cores": 64}))
    del result.label["public-ip"]
    assert result.label == {
        "image": "ami-0123abcd",
        "user": "admin",
        "instance-types": ["m5.large", "m6i.large"],
        "markets": ["spot"],
        "security-groups": ["sg-0123abcd"],
        "instance-profile": "builder",
        "root-volume": {"size": "80GiB"},
        "key-pair": "zuul",
        "tags": {"team": "ci"},
        "imdsv2": "optional",
    }
    provider = result.config.providers["p"]
    assert (provider.settings.rate, provider.settings.limits) == (5, {"cores": 64})
    assert (provider.options.subnets, provider.labels["l"].public_ip) == (
        ["subnet-0123abcd"],
        False,
    )
    assert result.notes == []


def test_image_filters_become_a_pattern_and_its_owners(tmp_path):
    filters = [
        {"name": "name", "values": ["debian-12-*"]},
        {"Name": "owner-id", "Values": ["012345678901"]},
        {"name": "tag:stage", "values": ["good"]},
    ]
    result = imported(tmp_path, aws(image={"image-filters": filters}))
    label = result.config.providers["p"].labels["l"]
    assert (label.image, label.image_owners) == ("debian-12-*", ["012345678901"])
    assert "left out" in result.about("[tag:stage]")


def test_a_disk_image_is_built_in_the_format_that_aws_takes(tmp_path):
    uploads = {"diskimages": [{"name": "os", "architecture": "arm64"}]}
    file = aws({"diskimage": "os", "instance-type": "m6g.large"}, provider=uploads)
    result = imported(tmp_path, file | {"diskimages": [{"name": "os", "elements": ["vm"]}]})
    image = result.data["images"]["os"]
    assert (image["format"], "-t raw" in image["build"]) == ("raw", True)
    assert result.provider["options"]["image-architecture"] == "arm64"
