"""What `ImageUploader.upload` does for every driver."""

import hashlib
import threading
from contextlib import suppress

import pytest

from nodeyard.sdk import Context, DriverError, RateLimited, Rejected, UploadSpec
from nodeyard.testing import VirtualClock
from nodeyard_fake import FakeDriver
from nodeyard_fake.options import FakeOptions

CONTENT = bytes(range(256)) * 41
Fake = FakeDriver.uploader


@pytest.fixture
def spec(tmp_path):
    (tmp_path / "image").write_bytes(CONTENT)
    return UploadSpec(name="i", tags={}, format="raw", path=tmp_path / "image", size=len(CONTENT))


@pytest.fixture
def uploader_with(tmp_path):
    def make(segment_size=1000, options=None, **members):
        context = Context(provider="p", state_dir=tmp_path, clock=VirtualClock())
        driver = FakeDriver(FakeOptions(**options or {}), {}, context)
        uploader = type("Changed", (Fake,), members)(driver)
        uploader.segment_size = segment_size
        return uploader, driver.cloud

    return make


def calls(cloud, name):
    return [call for call in cloud.calls if call.name == name]


@pytest.mark.parametrize(("segment_size", "count"), [(1000, 11), (41, 256), (99_999, 1), (None, 1)])
def test_the_file_arrives_whole_and_progress_reaches_its_size(
    uploader_with, spec, segment_size, count
):
    (uploader, cloud), progress = uploader_with(segment_size), []
    image_id = uploader.upload(spec, progress=progress.append)
    assert [(each.id, each.checksum) for each in cloud.things()] == [
        (image_id, hashlib.sha256(CONTENT).hexdigest())
    ]
    assert len(calls(cloud, "send segment")) == count
    assert (progress == sorted(progress), progress[-1]) == (True, len(CONTENT))


def test_exactly_as_many_segments_as_the_concurrency_are_out_at_once(uploader_with, spec):
    together, out, most = threading.Barrier(3, timeout=60), set(), []

    def send(self, upload_id, segment):
        out.add(segment.number)
        together.wait()
        most.append(len(out))
        together.wait()
        out.remove(segment.number)
        return Fake.send(self, upload_id, segment)

    uploader, _ = uploader_with(len(CONTENT) // 9 + 1, send=send, concurrency=3)
    uploader.upload(spec)
    assert most == [3] * 9


@pytest.mark.parametrize("segment_size", [1000, None])
@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize("call", ["send segment", "finish image", "list image"])
def test_a_passing_error_costs_only_its_own_call(uploader_with, spec, call, after, segment_size):
    uploader, cloud = uploader_with(segment_size)
    cloud.fail(call, DriverError("502"), times=4, after=after)
    uploader.upload(spec)
    needed = 11 if call == "send segment" and segment_size else 1
    assert len(calls(cloud, call)) == needed + 4


@pytest.mark.parametrize(
    ("call", "error", "tries"),
    [
        ("send segment", DriverError("502"), 5),
        ("send segment", Rejected("no"), 1),
        ("finish", Rejected("no"), 1),
    ],
)
def test_a_lasting_error_aborts_and_raises(uploader_with, spec, call, error, tries):
    uploader, cloud = uploader_with(concurrency=1)
    cloud.fail(call, error, times=99)
    with pytest.raises(type(error)):
        uploader.upload(spec)
    assert (cloud.things(), sum(each.error is not None for each in cloud.calls)) == ([], tries)


def test_a_start_that_may_have_worked_is_not_repeated(uploader_with, spec):
    uploader, cloud = uploader_with()
    cloud.fail("create image", DriverError("504"), after=True)
    with pytest.raises(DriverError):
        uploader.upload(spec)
    assert len(cloud.things()) == 1


def test_a_pause_is_kept_and_uses_no_try(uploader_with, spec):
    uploader, cloud = uploader_with(None)
    cloud.fail("send segment", RateLimited(retry_after=100), times=9)
    uploader.upload(spec)
    sends = calls(cloud, "send segment")
    assert sends[-1].time - sends[0].time == 900


def test_a_wrong_checksum_deletes_the_image(uploader_with, spec):
    uploader, cloud = uploader_with(options={"faults": {"corrupt_segment": 1}})
    with pytest.raises(DriverError, match="the checksum is wrong"):
        uploader.upload(spec)
    assert cloud.things() == []


@pytest.mark.parametrize("slow", ["sending", "importing"])
def test_the_deadline_is_for_the_whole_upload(uploader_with, spec, slow):
    def describe(self, image_id):
        return type(image := Fake.describe(self, image_id))(id=image.id, tags={}, usable=False)

    uploader, cloud = (
        uploader_with(options={"call_time": 30}, concurrency=1)
        if slow == "sending"
        else uploader_with(describe=describe)
    )
    began = cloud.now()
    with pytest.raises(DriverError, match="did not end within 2m"):
        uploader.upload(spec, timeout=120)
    assert (cloud.things(), cloud.now() - began <= 150) == ([], True)


@pytest.mark.parametrize("segment_size", [1000, None])
def test_a_file_that_shrinks_fails_although_the_driver_swallows_the_error(
    uploader_with, spec, segment_size
):
    def send(self, upload_id, segment):
        spec.path.write_bytes(b"short")
        with suppress(Exception):
            return Fake.send(self, upload_id, segment)

    uploader, cloud = uploader_with(
        segment_size, send=send, checksum_algorithm=None, finish=lambda self, key, _: key
    )
    with pytest.raises(Rejected, match="shrank"):
        uploader.upload(spec)
    assert cloud.things() == []


def test_publishing_is_repeated_until_it_gives_an_id_and_only_after_the_checksum(
    uploader_with, spec
):
    answers = [None, None]

    def publish(self, spec, image_id):
        return answers.pop() if answers else Fake.publish(self, spec, image_id)

    uploader, cloud = uploader_with(options={"needs_publishing": True}, publish=publish)
    uploader.upload(spec)
    assert (answers, [each.published for each in cloud.things()]) == ([], [True])
    cloud.behave(faults={"corrupt_segment": 1})
    with pytest.raises(DriverError, match="checksum"):
        uploader.upload(spec)
    assert len(calls(cloud, "publish image")) == 1


def test_an_upload_that_cannot_be_published_is_removed(uploader_with, spec):
    uploader, cloud = uploader_with(options={"needs_publishing": True})
    cloud.fail("publish image", Rejected("no"))
    with pytest.raises(Rejected):
        uploader.upload(spec)
    assert cloud.things() == []
