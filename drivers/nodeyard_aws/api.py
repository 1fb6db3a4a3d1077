"""Sends requests to AWS through boto3, each once and within the call's deadline."""

import threading
from collections.abc import Iterator, Mapping
from typing import Any

import boto3
import botocore.session
from botocore import exceptions, loaders
from botocore.config import Config

from nodeyard.sdk import AuthFailed, Context, DriverError, Refusal, Rejected
from nodeyard_aws import errors
from nodeyard_aws.options import AwsOptions

Record = dict[str, Any]

EC2, EBS, PRICING, QUOTAS, STS = "ec2", "ebs", "pricing", "service-quotas", "sts"

_PRICING_REGION = "us-east-1"
# The model of EC2's API is large and slow to read, so all providers share one copy.
_MODELS = loaders.create_loader()
_CONFIG = Config(
    # A retry would hide that an earlier attempt may have taken effect.
    retries={"mode": "standard", "total_max_attempts": 1},
    connect_timeout=5,
    max_pool_connections=64,
    user_agent_extra="nodeyard",
)


def filters(values: Mapping[str, str | list[str]]) -> list[Record]:
    return [{"Name": k, "Values": [v] if isinstance(v, str) else v} for k, v in values.items()]


def tag_list(tags: Mapping[str, str]) -> list[Record]:
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def tags_of(record: Record) -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in record.get("Tags") or ()}


def without_none(record: Record) -> Record:
    return {key: value for key, value in record.items() if value is not None}


def _new_session(profile: str | None) -> Any:
    session = botocore.session.get_session()
    session.register_component("data_loader", _MODELS)
    return boto3.Session(botocore_session=session, profile_name=profile)


class Api:
    def __init__(self, options: AwsOptions, context: Context) -> None:
        self._options = options
        self._context = context
        self._lock = threading.Lock()
        self._session: Any = None
        self._clients: dict[str, Any] = {}
        self._account: str | None = None

    def call(self, service: str, action: str, **parameters: Any) -> Record:
        """Make one request. `action` is the name of boto3's method."""
        self._context.throttle()
        return self.call_at_once(service, action, **parameters)

    def call_at_once(self, service: str, action: str, **parameters: Any) -> Record:
        """Like `call`, for requests that the provider's `rate` is not meant for."""
        try:
            return dict(getattr(self._client(service), action)(**parameters))
        except exceptions.ClientError as error:
            now = self._context.clock.time()
            typed = errors.from_reply(error.operation_name, error.response, now)
            if isinstance(typed, AuthFailed):
                self.close()  # the keys in a file may have been replaced
            raise typed from None
        except (
            exceptions.NoCredentialsError,
            exceptions.PartialCredentialsError,
            exceptions.CredentialRetrievalError,
            exceptions.ProfileNotFound,
        ) as error:
            self.close()
            raise AuthFailed(f"there are no usable AWS credentials: {error}") from None
        except exceptions.ParamValidationError as error:
            raise Rejected(str(error)) from None
        except (exceptions.EndpointConnectionError, exceptions.ConnectTimeoutError) as error:
            raise Refusal(f"AWS cannot be reached: {error}") from None
        except exceptions.ReadTimeoutError:
            raise TimeoutError(f"AWS did not answer {action} in time") from None
        except exceptions.BotoCoreError as error:
            raise DriverError(f"{action} failed: {error}") from None

    def listing(self, action: str, key: str, **parameters: Any) -> Iterator[Record]:
        """Yield the items of all pages of an EC2 listing. A page may be empty and not the last."""
        while True:
            page = self.call(EC2, action, **parameters)
            yield from page[key]
            if not page.get("NextToken"):
                return
            parameters["NextToken"] = page["NextToken"]

    def account(self) -> str:
        if self._account is None:
            self._account = str(self.call(STS, "get_caller_identity")["Account"])
        return self._account

    def close(self) -> None:
        with self._lock:
            clients, self._clients, self._session, self._account = self._clients, {}, None, None
        for client in clients.values():
            client.close()

    def _client(self, service: str) -> Any:
        # A session is not thread-safe, although its clients are.
        with self._lock:
            if service not in self._clients:
                options = self._options
                self._session = self._session or _new_session(options.profile)
                region = _PRICING_REGION if service == PRICING else options.region
                client = self._session.client(
                    service, region_name=region, endpoint_url=options.endpoint, config=_CONFIG
                )
                client.meta.events.register("before-call", self._set_timeout)
                self._clients[service] = client
            return self._clients[service]

    def _set_timeout(self, context: Record, **_: object) -> None:
        context["read_timeout"] = self._context.remaining()
