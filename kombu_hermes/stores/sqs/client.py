"""boto3, with its errors translated."""

import os
from typing import Any
from urllib.parse import unquote, urlsplit

from kombu_hermes.errors import ConfigurationError, StoreError, StoreUnavailable, import_extra
from kombu_hermes.stores.sqs.options import SqsOptions
from kombu_hermes.stores.tls import is_tls_refusal

BUSY_CODES = frozenset(
    {"KmsThrottled", "OverLimit", "QueueDeletedRecently", "RequestThrottled", "ThrottlingException"}
)
_URL_FORM = "hermes-sqs://[key:secret@][host[:port]], with the key and secret percent-encoded"


class QueueMissing(StoreError):
    """There is no such queue, or the credentials have no access to it. SQS gives one answer to both."""


class AccessDenied(StoreError):
    """The credentials are good, but lack this right."""


class PurgeInProgress(StoreError):
    """The queue was purged within the last minute, and SQS allows no second purge yet."""


class SqsClient:
    """One boto3 client for each process."""

    def __init__(self, url: str, options: SqsOptions) -> None:
        self._boto3 = import_extra("boto3", "sqs")
        self._botocore = import_extra("botocore", "sqs")
        self._options = options
        self._settings = _connection_settings(url, options)
        self._by_process: dict[int, Any] = {}  # A forked child must not use its parent's sockets.

    def call(self, action: str, name: str, **parameters: Any) -> dict[str, Any]:
        """Make one request. ``name`` is the queue that an error will speak of."""
        errors = self._botocore.exceptions
        try:
            response: dict[str, Any] = getattr(self._client(), action)(**parameters)
        except errors.ClientError as error:
            raise _refusal(error, name) from error
        except (errors.ConnectionError, errors.HTTPClientError, errors.CredentialRetrievalError) as error:
            if is_tls_refusal(error):
                raise StoreError(
                    f"TLS with SQS was refused. Check the URL and AWS_CA_BUNDLE: {error}"
                ) from error
            raise StoreUnavailable(f"Cannot reach SQS: {error}") from error
        except errors.NoRegionError as error:
            raise ConfigurationError("SQS needs the option 'region', or AWS_DEFAULT_REGION") from error
        except errors.BotoCoreError as error:
            raise StoreError(f"Cannot use SQS: {error}") from error
        return response

    def close(self) -> None:
        if client := self._by_process.pop(os.getpid(), None):
            client.close()

    def _client(self) -> Any:
        if client := self._by_process.get(os.getpid()):
            return client
        config = self._botocore.config.Config(
            connect_timeout=5,
            read_timeout=self._options.wait_time_seconds + 10,
            retries={"mode": "standard"},
            max_pool_connections=100,  # Each watched queue holds one.
        )
        try:
            # boto3's default session is not safe between threads.
            client = self._boto3.Session().client("sqs", config=config, **self._settings)
        except ValueError as error:
            raise ConfigurationError(f"Cannot use SQS: {error}") from error
        return self._by_process.setdefault(os.getpid(), client)


def _connection_settings(url: str, options: SqsOptions) -> dict[str, str | None]:
    """What the URL and options say. boto3 looks up whatever is None in its usual places."""
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        raise ConfigurationError(f"The URL must be {_URL_FORM}") from None  # The cause quotes the secret.
    if parts.path.strip("/") or parts.fragment or bool(parts.username) != bool(parts.password):
        raise ConfigurationError(f"The URL must be {_URL_FORM}")
    host = parts.netloc.rpartition("@")[2]
    return {
        "region_name": options.region,
        "endpoint_url": f"{'https' if options.is_secure else 'http'}://{host}" if host else None,
        "aws_access_key_id": unquote(parts.username or "") or None,
        "aws_secret_access_key": unquote(parts.password or "") or None,
    }


def _refusal(error: Any, name: str) -> StoreError:
    details = error.response.get("Error", {})
    # SQS has an old and a new code for most errors. boto3 names its classes after the new.
    codes = {type(error).__name__, details.get("Code"), details.get("QueryErrorCode")}
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    kind = StoreError
    if codes & {"QueueDoesNotExist", "AWS.SimpleQueueService.NonExistentQueue"}:
        kind = QueueMissing
    elif codes & {"PurgeQueueInProgress", "AWS.SimpleQueueService.PurgeQueueInProgress"}:
        kind = PurgeInProgress
    elif codes & {"AccessDenied", "AccessDeniedException"}:
        kind = AccessDenied
    elif codes & BUSY_CODES or status >= 500 or status == 429:
        kind = StoreUnavailable
    return kind(
        f"SQS refused {error.operation_name} for {name!r}: {details.get('Code')}: {details.get('Message')}"
    )
