"""Reading clouds.yaml, through openstacksdk."""

import json
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import yaml
from openstack.config import loader
from openstack.config.cloud_region import CloudRegion

from nodeyard.sdk import Rejected
from nodeyard_openstack.options import OpenStackOptions

_FILE_BYTES = 1 << 20
_SECRET_KEY = re.compile("password|secret|passcode|token$")


def read_region(options: OpenStackOptions, conceal: Callable[[str], None]) -> CloudRegion:
    if path := options.clouds_file:
        clouds, secure = _first(path, []), _first(None, _beside(path, "secure"))
        profiles = _first(None, [*_beside(path, "clouds-public"), *loader.VENDOR_FILES])
    else:
        clouds = _first(os.environ.get("OS_CLIENT_CONFIG_FILE"), loader.CONFIG_FILES)
        secure = _first(os.environ.get("OS_CLIENT_SECURE_FILE"), loader.SECURE_FILES)
        profiles = _first(None, loader.VENDOR_FILES)
    source = clouds[0] if clouds else "the environment, since there is no clouds.yaml"
    try:
        config = loader.OpenStackConfig(
            config_files=clouds,
            secure_files=secure,
            vendor_files=profiles,
            load_envvars=not path,
            app_name="nodeyard",
        )
        for cloud in config.cloud_config["clouds"].values():
            _conceal_secrets(cloud, conceal)
        urls: dict[str, Any] = {
            f"{service.replace('-', '_')}_endpoint_override": url
            for service, url in options.endpoints.items()
        }
        if "identity" in options.endpoints:
            urls["auth"] = {"auth_url": options.endpoints["identity"]}
        if "image" in options.endpoints:
            urls["image_api_version"] = "2"  # Glance names no version at a URL that has one
        # As the SDK's default, "" stands for the cloud's first region.
        return config.get_one(options.cloud, region_name=options.region or "", **urls)
    except Exception as error:  # the SDK checks little, so a misshapen file can raise anything
        raise Rejected(f"cannot use the cloud {options.cloud} from {source}: {error}") from None


def _beside(path: Path, stem: str) -> list[Path]:
    return [path.with_name(stem + end) for end in loader.YAML_SUFFIXES + loader.JSON_SUFFIXES]


def _first(named: str | Path | None, usual: Iterable[str | Path]) -> list[str]:
    """Return the config file to use, if there is one, after checking that it is valid.

    openstacksdk would skip a missing or invalid file, and log an error that can quote a password.
    """
    path = Path(named) if named else next((Path(p) for p in usual if os.path.exists(p)), None)
    if path is None:
        return []
    try:
        with path.open() as file:
            text = file.read(_FILE_BYTES + 1)
        if len(text) > _FILE_BYTES:
            raise Rejected(f"{path} is past the limit of 1 MiB")
        (json.loads if path.suffix == ".json" else yaml.safe_load)(text)
    except OSError as error:
        raise Rejected(f"cannot read {path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise Rejected(f"{path} is not valid YAML at line {line}; quote any password") from None
    except json.JSONDecodeError as error:
        raise Rejected(f"{path} is not valid JSON at line {error.lineno}: {error.msg}") from None
    except (ValueError, yaml.YAMLError):
        raise Rejected(f"{path} is not valid text; save it as UTF-8") from None
    return [str(path)]


def _conceal_secrets(section: object, conceal: Callable[[str], None]) -> None:
    for key, value in section.items() if isinstance(section, dict) else ():
        if _SECRET_KEY.search(str(key)) and isinstance(value, str | int):
            conceal(str(value))
        elif key == "auth":
            _conceal_secrets(value, conceal)
