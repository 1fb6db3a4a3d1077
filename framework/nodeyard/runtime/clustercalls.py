"""Carrying out the engine's calls on a `ScaleManager`."""

import dataclasses
from collections.abc import Callable
from functools import partial

from nodeyard.engine.calls import Tend, Tended
from nodeyard.runtime.presenting import Presenter
from nodeyard.sdk import DriverError, ScaleManager


def tend(scaler: ScaleManager, call: Tend, present: Presenter) -> Tended:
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
            errors[key] = present.error(error)
    try:
        survey = scaler.survey()
    except DriverError as error:
        return Tended(errors=errors, survey=present.error(error))
    failure = survey.failure and present.text(survey.failure)
    return Tended(errors=errors, survey=dataclasses.replace(survey, failure=failure))
