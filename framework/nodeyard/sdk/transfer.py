"""Uploads one image for `ImageUploader.upload`, with retries, a deadline and a checksum."""

import hashlib
import math
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import TYPE_CHECKING, BinaryIO, TypeVar

from nodeyard.sdk.errors import DriverError, NotFound, RateLimited, Rejected, TimedOut
from nodeyard.sdk.images import Image, Segment, UploadSpec
from nodeyard.util.units import format_duration

if TYPE_CHECKING:
    from nodeyard.sdk.uploader import ImageUploader

T = TypeVar("T")

_CHUNK_BYTES = 1 << 20
_TRIES = 5
_SLOWEST_BYTES_A_SECOND = 100 * 1024


class Transfer:
    def __init__(
        self,
        uploader: "ImageUploader",
        spec: UploadSpec,
        timeout: float,
        progress: Callable[[int], None],
    ) -> None:
        self._uploader, self._spec, self._progress = uploader, spec, progress
        self._context, self._clock = uploader.context, uploader.context.clock
        self._timeout, self._deadline = timeout, self._clock.monotonic() + timeout
        self._digest = hashlib.new(uploader.checksum_algorithm or "sha256", usedforsecurity=False)
        self._lock = threading.Lock()
        self._sent = 0
        self._receipts: list[str | None] = []
        self._failure: BaseException | None = None
        """The first error that a retry cannot fix. It stops all sending threads."""

    def run(self) -> str:
        uploader = self._uploader
        try:
            file = self._spec.path.open("rb")
        except OSError as error:
            raise Rejected(f"cannot read {self._spec.path}: {error.strerror}") from None
        with file:
            # Retry `start` only after a rate limit, when it is certain that no upload began.
            upload_id = self._repeated(
                partial(uploader.start, self._spec), lambda error: isinstance(error, RateLimited)
            )
            undo = partial(uploader.abort, upload_id)
            try:
                self._report(0)
                send = self._send_segments if uploader.segment_size else self._send_stream
                send(file, upload_id)
                if self._failure:
                    raise self._failure
                image_id = self._repeated(partial(uploader.finish, upload_id, self._receipts))
                undo = partial(uploader.delete_image, image_id)
                self._verify(self._await_usable(image_id))
                if (published := self._publish(image_id)) != image_id:
                    image_id, undo = published, partial(uploader.delete_image, published)
                    self._await_usable(image_id)
            except Exception:
                self._undo(undo)
                raise
        return image_id

    def _send_stream(self, file: BinaryIO, upload_id: str) -> None:
        size = self._spec.size

        def blocks() -> Iterator[bytes]:
            for offset in range(0, size, _CHUNK_BYTES):
                yield self._read(file, offset, min(_CHUNK_BYTES, size - offset))

        def chunks() -> Iterator[bytes]:
            count = 0
            try:
                for block in blocks():
                    self._report(count := count + len(block))
                    yield block
            except Exception as error:  # kept, since the driver's library may wrap it
                self._failure = error
                raise

        def digest() -> None:
            try:
                for block in takewhile(lambda _: not self._failure, blocks()):
                    self._digest.update(block)
            except Exception as error:
                self._failure = self._failure or error

        # Hash on another thread, because hashing would slow the upload on a fast link.
        hasher = threading.Thread(target=digest, daemon=True)
        hasher.start()
        try:
            whole = Segment(number=0, offset=0, size=size, chunks=chunks)
            self._receipts = [self._send(upload_id, whole)]
        except BaseException as error:
            self._failure = self._failure or error
            raise
        finally:
            hasher.join()

    def _send_segments(self, file: BinaryIO, upload_id: str) -> None:
        size, step = self._spec.size, self._uploader.segment_size or 1
        self._receipts = [None] * math.ceil(size / step)
        numbers = iter(range(len(self._receipts)))

        def send_next() -> bool:
            # The checksum needs the segments in order. Each thread holds one at a time.
            with self._lock:
                if self._failure or (number := next(numbers, None)) is None:
                    return False
                data = self._read(file, number * step, min(step, size - number * step))
                self._digest.update(data)
            segment = Segment(
                number=number, offset=number * step, size=len(data), chunks=lambda: iter([data])
            )
            self._receipts[number] = self._send(upload_id, segment)
            with self._lock:
                self._report(self._sent + len(data))
            return True

        def send_all() -> None:
            try:
                while send_next():
                    pass
            except BaseException as error:
                self._failure = self._failure or error

        # An executor's threads would keep the server from exiting while a call hangs.
        extra = min(self._uploader.concurrency, len(self._receipts)) - 1
        senders = [threading.Thread(target=send_all, daemon=True) for _ in range(extra)]
        for sender in senders:
            sender.start()
        send_all()
        for sender in senders:
            sender.join(max(self._deadline - self._clock.monotonic(), 0) + 1)
            if sender.is_alive():
                self._failure = self._failure or self._overdue()

    def _send(self, upload_id: str, segment: Segment) -> str | None:
        seconds = self._context.call_timeout + segment.size / _SLOWEST_BYTES_A_SECOND
        return self._repeated(partial(self._uploader.send, upload_id, segment), seconds=seconds)

    def _await_usable(self, image_id: str) -> Image:
        began = self._clock.monotonic()
        while True:
            image = self._repeated(partial(self._uploader.describe, image_id))
            if image and image.error:
                raise image.error
            if image and image.usable:
                return image
            waited = self._clock.monotonic() - began
            if image is None and waited > self._uploader.driver.listing_lag:
                raise DriverError(f"the image {image_id} is not there after its upload")
            self._wait_since(began)

    def _publish(self, image_id: str) -> str:
        began, publish = self._clock.monotonic(), self._uploader.publish
        while (published := self._repeated(partial(publish, self._spec, image_id))) is None:
            self._wait_since(began)
        return published

    def _wait_since(self, began: float) -> None:
        self._report(self._sent)
        self._pause(min(max((self._clock.monotonic() - began) / 5, 0.2), 10))

    def _verify(self, image: Image) -> None:
        ours, algorithm = self._digest.hexdigest(), self._uploader.checksum_algorithm
        if algorithm and (image.checksum or "").lower() != ours:
            theirs = image.checksum or "none"
            raise DriverError(
                f"the checksum is wrong: the file's {algorithm} is {ours[:16]}, "
                f"and the provider's is {theirs[:16]}"
            )

    def _repeated(
        self,
        call: Callable[[], T],
        is_passing: Callable[[DriverError], bool] | None = None,
        seconds: float | None = None,
    ) -> T:
        failures = 0
        while True:
            try:
                with self._uploader.driver.call(
                    min(seconds or self._context.call_timeout, self._left())
                ):
                    return call()
            except DriverError as error:
                if self._failure:
                    raise self._failure from None
                paused = isinstance(error, RateLimited)
                failures += not paused
                if failures >= _TRIES or not (is_passing or self._uploader.is_passing)(error):
                    raise
                self._pause(
                    error.retry_after if isinstance(error, RateLimited) else 2**failures / 2, error
                )

    def _undo(self, undo: Callable[[], None]) -> None:
        """Try to remove a failed upload. Anything left is tagged, so a later clean-up finds it."""
        try:
            with suppress(NotFound), self._uploader.driver.call():
                undo()
        except DriverError as error:
            self._context.log.warning("the upload %s was not removed: %s", self._spec.name, error)

    def _read(self, file: BinaryIO, offset: int, size: int) -> bytes:
        data = b""
        try:
            # A single read returns less than 2 GiB, so a large segment takes several.
            while more := os.pread(file.fileno(), size - len(data), offset + len(data)):
                data += more
        except OSError as error:
            raise Rejected(f"cannot read {self._spec.path}: {error.strerror}") from None
        if len(data) < size:
            raise Rejected(f"{self._spec.path} shrank while it was being uploaded")
        return data

    def _report(self, sent: int) -> None:
        self._left()
        self._sent = sent
        self._progress(sent)

    def _pause(self, seconds: float, cause: DriverError | None = None) -> None:
        if self._clock.monotonic() + seconds >= self._deadline:
            raise self._overdue(cause)
        self._clock.sleep(seconds)

    def _left(self) -> float:
        if (left := self._deadline - self._clock.monotonic()) <= 0:
            raise self._overdue()
        return left

    def _overdue(self, cause: DriverError | None = None) -> TimedOut:
        message = f"the upload did not end within {format_duration(self._timeout)}"
        return TimedOut(f"{message}: {cause}" if cause else message)
