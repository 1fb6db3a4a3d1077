"""Runs an image's build command, on request or when the image reaches its rebuild age."""

from collections.abc import Collection

from nodeyard.engine.images import uploads, versions
from nodeyard.engine.state import State
from nodeyard.engine.state.calls import AnyCall, Build, ImageFile
from nodeyard.engine.state.errors import Refused
from nodeyard.model.image_records import Version
from nodeyard.sdk import DriverError

_RETRY_SECONDS = 3600.0


def resume(state: State, calls: Collection[AnyCall]) -> None:
    state.builds.update({call.version: call for call in calls if isinstance(call, Build)})


def build(state: State, image: str, key: str | None = None) -> Version:
    """Start a build, or return the one that is under way."""
    policy = versions.policy_of(state, image)
    if policy.build is None:
        raise Refused("invalid-request", f"the image {image} has no `build` command in the config")
    if earlier := versions.with_key(state, image, key) or _running_build(state, image):
        return earlier
    version = versions.create(state, image, key)
    version.building, version.folder = True, state.issue_id("build")
    uploads.note(state, version, None, "building", "its build has begun")
    call = state.builds[version.id] = Build(
        version=version.id,
        folder=version.folder,
        format=version.format,
        command=policy.build,
        timeout=policy.build_timeout,
    )
    state.journal.request(call)
    return version


def built(state: State, call: Build, result: ImageFile | DriverError) -> None:
    if state.builds.get(call.version) is not call:
        return
    version = state.versions[state.builds.pop(call.version).version]
    if isinstance(result, DriverError):
        failed(state, version, str(result))
        return
    version.building = False
    uploads.save_version(state, version)
    if not version.withdrawn:
        versions.attach_file(state, version, result)


def failed(state: State, version: Version, cause: str) -> None:
    version.building, version.build_failure = False, cause
    uploads.save_version(state, version)
    uploads.note(state, version, None, "failed", cause)


def schedule(state: State, image: str) -> None:
    """Set the timer for the next build. After a restart, the age comes from the wall clock."""
    policy, record, slot = state.policy.images[image], state.images.get(image), ("rebuild", image)
    newest = next((v for v in reversed(state.versions.values()) if v.image == image), None)
    if policy.rebuild_age is None or _running_build(state, image):
        state.timers.cancel(slot)
        return
    has_failed = newest is not None and versions.condition(state, newest) == "failed"
    age = min(policy.rebuild_age, _RETRY_SECONDS) if has_failed else policy.rebuild_age
    if record is None:
        state.after(0, slot, _rebuild, image)
        return
    if state.renewals.get(image, (0, 0.0))[0] != record.last_number:
        passed = max(state.journal.wall - record.renewed_at, 0.0)
        state.renewals[image] = (record.last_number, state.now - passed)
    state.after(max(state.renewals[image][1] + age - state.now, 0), slot, _rebuild, image)


def _rebuild(state: State, image: str) -> None:
    policy = state.policy.images.get(image)
    if not policy or policy.rebuild_age is None:
        return
    pending = [each for each in state.versions.values() if each.image == image and each.pending]
    serving = [name for name, provider in state.providers.items() if provider.is_open]
    for version in pending:
        for name in [each for each in version.pending if each not in serving]:
            uploads.abandon(
                state,
                version,
                name,
                "the provider was still unavailable when the next build was due",
            )
    # Skip the build while an upload is pending, so that versions do not pile up.
    if not any(version.pending for version in pending):
        build(state, image)


def _running_build(state: State, image: str) -> Version | None:
    found = (each for each in state.versions.values() if each.image == image and each.building)
    return next(found, None)
