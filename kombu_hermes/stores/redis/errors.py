"""redis-py's errors, as this project's."""

import re

import redis
from redis import exceptions

from kombu_hermes.errors import StoreError, StoreUnavailable
from kombu_hermes.stores.tls import is_tls_refusal

# redis-py strips the code from the replies that it has a class for, and which those are varies by release.
_PASSING = re.compile(r"\b(BUSY|LOADING|MASTERDOWN|MISCONF|NOREPLICAS|READONLY|TRYAGAIN)\b")
_CLUSTER_ERRORS = (exceptions.AskError, exceptions.ClusterCrossSlotError, exceptions.ClusterDownError)


class WrongType(StoreError):
    """A key holds another kind of value. The store knows its keys, and so can name the cause."""


class NewRoute(StoreError):
    """A script needs keys that it was not given: see lua/routes.lua."""


def translate(error: redis.RedisError, where: object) -> StoreError:
    # The reply to an unknown command quotes its arguments, which may be a body. The cause is logged too.
    said = str(error).partition(", with args beginning")[0]
    error.args = (said,)
    if isinstance(error, exceptions.AuthenticationError) or said.startswith(("WRONGPASS", "AUTH ")):
        return StoreError(f"Redis at {where} refused the login. Check the URL's user and password: {said}")
    if isinstance(error, exceptions.OutOfMemoryError) or "OOM command" in said:
        return StoreUnavailable(f"Redis at {where} is out of memory. Drain its queues or raise maxmemory")
    if is_tls_refusal(error):
        return StoreError(f"TLS with Redis at {where} was refused. Check the ssl_* options: {said}")
    if not isinstance(error, redis.ResponseError):
        return StoreUnavailable(f"Cannot reach Redis at {where}: {said}")
    if isinstance(error, (exceptions.ReadOnlyError, exceptions.MasterDownError)) or _PASSING.search(said):
        return StoreUnavailable(f"Redis at {where} cannot serve for now: {said}")
    if said.startswith("NEWROUTE"):
        return NewRoute(said)
    if "WRONGTYPE" in said:
        return WrongType(f"A key in Redis at {where} holds the wrong kind of value")
    if re.search(r"(unknown|unsupported|run the).*\beval(sha)?\b", said, re.IGNORECASE):
        return StoreError(
            f"Redis at {where} does not run Lua scripts, which taking a message without loss needs. "
            f"Connect past the proxy, or allow EVAL and EVALSHA: {said}"
        )
    if isinstance(error, _CLUSTER_ERRORS) or said.startswith(("ASK ", "CLUSTERDOWN", "CROSSSLOT", "MOVED")):
        return StoreError(
            f"Redis at {where} is a Cluster, which is not supported. Use one server or Sentinel"
        )
    return StoreError(f"Redis at {where} refused a command: {said}")
