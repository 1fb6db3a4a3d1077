"""Runs the engine's cluster calls on a `ScaleManager`."""

import dataclasses
from collections.abc import Callable
from functools import partial

from nodeyard.engine.state.calls import SyncCluster, SyncResult
from nodeyard.runtime.drivers.sanitizer import Sanitizer
from nodeyard.sdk import DriverError, ScaleManager


def sync(scaler: ScaleManager, call: SyncCluster, sanitizer: Sanitizer) -> SyncResult:
    actions: dict[str, Callable[[], None]] = {
        **{key: partial(scaler.set_cordon, host, False) for key, host in call.uncordon.items()},
        **{key: partial(scaler.set_cordon, host, True) for key, host in call.cordon.items()},
        **{key: partial(scaler.drain, *what) for key, what in call.drain.items()},
        **{key: partial(scaler.forget, host) for key, host in call.forget.items()},
    }
    errors = {}
    for key, action in actions.items():
        try:
            with scaler.driver.call():
                action()
        except DriverError as error:
            errors[key] = sanitizer.error(error)
    try:
        survey = scaler.survey()
    except DriverError as error:
        return SyncResult(errors=errors, survey=sanitizer.error(error))
    failure = survey.failure and sanitizer.text(survey.failure)
    return SyncResult(errors=errors, survey=dataclasses.replace(survey, failure=failure))
