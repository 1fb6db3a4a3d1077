"""Images on the real Glance, and the segmented path on the real Swift."""

import hashlib
import json
import os

import pytest
import requests

from nodeyard.sdk import Context, DriverError, Image, ImageUploader, UploadSpec
from nodeyard.testing import configs
from nodeyard.testing.conformance.harness import Harness
from nodeyard_fake import FakeDriver
from nodeyard_fake.options import FakeOptions
from tests.support.openstack import provider
from tests.support.processes import eventually

MIB = 1 << 20


def ours(project):
    return project.call("image", "GET", "/images?tag=nodeyard&sort_dir=asc")["images"]


@pytest.fixture
def spec(tmp_path, project):
    path = tmp_path / "disk.raw"
    path.write_bytes(bytes(512) + os.urandom(5 * MIB))
    yield UploadSpec(name="disk", tags={"a": "b"}, format="raw", path=path, size=5 * MIB + 512)
    for image in ours(project):
        project.call("image", "DELETE", f"/images/{image['id']}")


def test_an_image_goes_from_a_file_to_a_booted_node_and_is_rotated(
    openstack_lab, project, yard, spec
):
    section = provider(openstack_lab, {"small": {"image": "ours"}}, idle_poll_interval="1s")
    images = {"ours": {"providers": ["cloud"], "format": "raw", "keep": 1}}
    client = (
        yard.configure({"cloud": section}, images=images, labels={"small": {"min-ready": 1}})
        .start()
        .client
    )

    def add():
        spec.path.write_bytes(content := bytes(512) + os.urandom(MIB))
        (upload,) = yard.json("image", "add", "ours", spec.path)["uploads"]
        image = project.call("image", "GET", f"/images/{upload['image_id']}")
        assert (upload["current"], image["os_hash_value"]) == (
            True,
            hashlib.sha512(content).hexdigest(),
        )
        return image["id"]

    def booted():
        return sorted(server["image"]["id"] for server in project.all("servers"))

    first = add()
    lease = client.acquire("small")
    second = add()
    eventually(lambda: booted() == sorted([first, second]))
    assert [image["id"] for image in ours(project)] == [first, second]

    # A holder's snapshot inherits the image's properties, and must not pass for ours.
    action = {"createImage": {"name": "snapshot"}}
    snapshot = project.call(
        "compute", "POST", f"/servers/{lease.nodes[0].instance_id}/action", action
    )
    path = f"/images/{snapshot['image_id']}"
    project.undoing.callback(project.call, "image", "DELETE", path, may_fail=True)
    assert "nodeyard" not in json.dumps(project.call("image", "GET", path))

    client.release(lease.id)
    eventually(lambda: [each.version for each in client.images()] == [2])
    assert ([image["id"] for image in ours(project)], booted()) == ([second], [second])


@pytest.fixture
def uploader_for(openstack_lab, tmp_path):
    harnesses = []

    def make(**options):
        config = {"providers": {"p": provider(openstack_lab, options=options)}}
        harnesses.append(Harness(configs.load(config, tmp_path, {}), "p"))
        return harnesses[-1].adapter.uploader

    yield make
    for harness in harnesses:
        harness.__exit__()


@pytest.mark.parametrize("imports", [False, True])
@pytest.mark.parametrize("trouble", ["a cut stream", "lost replies"])
def test_an_upload_comes_through(uploader_for, project, spec, wire, imports, trouble):
    uploader, spoilt = uploader_for(**{"image-import": imports}), set()

    def half_of(chunks):
        yield next(iter(chunks))
        raise requests.ConnectionError("reset")

    def spoil(request):
        if request.url.endswith(("/file", "/stage", "/import")) and request.url not in spoilt:
            spoilt.add(request.url)
            if trouble == "lost replies":
                raise requests.ConnectionError("reset")
            if request.method == "PUT":
                request.body = half_of(request.body)

    setattr(wire, "after" if trouble == "lost replies" else "before", spoil)
    image_id = uploader.upload(spec, timeout=100)
    digest = hashlib.sha512(spec.path.read_bytes()).hexdigest()
    assert [(each["id"], each["status"], each["os_hash_value"]) for each in ours(project)] == [
        (image_id, "active", digest)
    ]
    assert any(line.endswith("/import") for line in wire.lines()) == imports


def test_content_that_is_spoilt_on_the_way_is_caught_and_deleted(uploader_for, project, spec, wire):
    def spoil(request):
        if request.method == "PUT":
            request.body = b"".join(request.body)[::-1]

    wire.before = spoil
    with pytest.raises(DriverError, match="the checksum is wrong: the file's sha512"):
        uploader_for().upload(spec)
    assert ours(project) == []


class SwiftUploader(ImageUploader):
    """An image as a static large object, in a container of its own."""

    segment_size = MIB

    def call(self, method, path, **how):
        reply = self.swift.request(path, method, timeout=self.context.remaining(), **how)
        if not reply.ok:
            raise DriverError(f"Swift answered {reply.status_code}")
        return reply

    def start(self, spec):
        self.call("PUT", f"/{spec.name}")
        return spec.name

    def send(self, upload_id, segment):
        data = b"".join(segment.chunks())
        path = f"/{upload_id}/{segment.number}"
        reply = self.call(
            "PUT",
            path,
            data=self.spoil(segment, data),
            headers={"ETag": hashlib.md5(data).hexdigest()},
        )
        return json.dumps({"path": path, "etag": reply.headers["ETag"], "size_bytes": segment.size})

    def finish(self, upload_id, receipts):
        self.call(
            "PUT", f"/{upload_id}/image?multipart-manifest=put", data=f"[{','.join(receipts)}]"
        )
        return upload_id

    def describe(self, image_id):
        digest = hashlib.sha256(self.call("GET", f"/{image_id}/image").content).hexdigest()
        return Image(id=image_id, tags={}, usable=True, checksum=digest)

    def list_images(self):
        return [Image(id=name, tags={}, usable=False) for name in self.names("/")]

    def delete_image(self, image_id):
        for name in self.names(f"/{image_id}"):
            self.call("DELETE", f"/{image_id}/{name}")
        self.call("DELETE", f"/{image_id}")

    def names(self, path):
        return [each["name"] for each in self.call("GET", f"{path}?format=json").json()]


@pytest.mark.parametrize("spoilt_tries", [1, 99])
def test_segments_are_sent_again_one_by_one_or_all_removed(project, spec, tmp_path, spoilt_tries):
    context = Context(provider="p", state_dir=tmp_path)
    context.clock.sleep = lambda seconds: None
    uploader, tries = SwiftUploader(FakeDriver(FakeOptions(), {}, context)), []
    uploader.swift = project.service("object_store")

    def spoil(segment, data):
        tries.append(segment.number)
        return data[::-1] if segment.number == 3 and tries.count(3) <= spoilt_tries else data

    uploader.spoil = spoil
    if spoilt_tries == 1:
        image_id = uploader.upload(spec)
        assert uploader.call("GET", f"/{image_id}/image").content == spec.path.read_bytes()
        assert sorted(tries) == [0, 1, 2, 3, 3, 4, 5]
        uploader.delete_image(image_id)
    else:
        with pytest.raises(DriverError, match="Swift answered 422"):
            uploader.upload(spec)
    assert uploader.swift.head(f"/{spec.name}").status_code == 404
