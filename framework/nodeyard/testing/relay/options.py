"""Points a provider's option at the relay."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from pydantic import AnyUrl, BaseModel, SecretStr

from nodeyard.config.errors import ConfigError, Problem
from nodeyard.config.loading import Config
from nodeyard.util.text import quote, suggestion

Redirect = Callable[[str], str]


def redirected(config: Config, provider: str, option: str, redirect: Redirect) -> Config:
    """Return the config with each URL in the option replaced. Raises ConfigError.

    `option` may be a dotted path, and may hold one URL, or a list or mapping with several.
    """
    given = config.providers[provider]
    try:
        options = _at(given.options, option.split("."), redirect)
        if options == given.options:
            raise ValueError("it holds no http or https URL; set it to the cloud's")
    except ValueError as error:
        cause = f"cannot intercept the option {quote(option)} of provider {provider}: {error}"
        raise ConfigError(Problem(config.path, None, cause)) from None
    return replace(config, providers=config.providers | {provider: replace(given, options=options)})


def _at(value: Any, path: list[str], redirect: Redirect) -> Any:
    if not path:
        return _everywhere(value, redirect)
    members = dict(value) if isinstance(value, BaseModel | Mapping) else {}
    keys = {str(key).replace("_", "-"): key for key in members}
    if (key := keys.get(path[0].replace("_", "-"))) is None:
        raise ValueError(f"there is no {quote(path[0])}{suggestion(path[0], keys)}")
    return _with(value, {key: _at(members[key], path[1:], redirect)})


def _everywhere(value: Any, redirect: Redirect) -> Any:
    if isinstance(value, BaseModel | Mapping):
        return _with(value, {key: _everywhere(each, redirect) for key, each in dict(value).items()})
    if isinstance(value, list | tuple):
        return type(value)(_everywhere(each, redirect) for each in value)
    if isinstance(value, str | AnyUrl | SecretStr):
        text = value.get_secret_value() if isinstance(value, SecretStr) else str(value)
        if text.startswith(("http://", "https://")):
            return type(value)(redirect(text))
    return value


def _with(value: Any, changes: dict[str, Any]) -> Any:
    return value.model_copy(update=changes) if isinstance(value, BaseModel) else value | changes
