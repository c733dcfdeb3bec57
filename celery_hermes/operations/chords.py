"""Tells the operator about replayed tasks that can no longer complete their chord."""

import contextlib
import functools
from typing import Any

from celery_hermes.operations.deployment import Deployment
from celery_hermes.operations.text import plural
from kombu_hermes.errors import SerializeError
from kombu_hermes.stores.values import Stored


class ChordNotice:
    """Counts the parts of chords among some failed messages. Only ``hermes://`` keeps a chord that failed."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._can_complete = functools.lru_cache(1024)(self._ask_backend)
        self._certain = self._possible = 0

    def add(self, stored: Stored) -> None:
        if b'"group' not in stored.body:  # Most messages are in no group, and need not be decoded.
            return
        # A malformed canvas completes no chord that anybody waits for.
        with contextlib.suppress(SerializeError, AttributeError, TypeError):
            extension = self._deployment.broker.unpack(stored).extension or {}
            own_group = extension.get("headers", {}).get("group")
            if "body" in extension:  # The canvas is inside a pickle, or the like, which stays unopened.
                self._possible += bool(own_group) and not self._can_complete(own_group)
            elif group := _chord_group(own_group, extension.get("embed", {})):
                self._certain += not self._can_complete(group)

    def warn(self) -> None:
        deployment = self._deployment
        cause = (
            "The result backend has forgotten it"
            if deployment.has_app
            else "Give -A to ask the result backend"
        )
        if self._certain:
            verb = "cannot" if deployment.has_app else "may not"
            deployment.warn(
                f"{plural(self._certain)} {verb} complete their chord, whose body will then not run. {cause}."
            )
        if self._possible:
            deployment.warn(
                f"{plural(self._possible)} in a group cannot complete their chord, if it has one. {cause}."
            )

    def _ask_backend(self, group: str) -> bool:
        backend = self._deployment.app.backend
        return hasattr(backend, "can_complete_chord") and bool(backend.can_complete_chord(group))


def _chord_group(own_group: str | None, embed: dict[str, Any]) -> str | None:
    """The chord that this task is a part of, by itself or through the rest of its chain."""
    if embed.get("chord"):
        return own_group
    options = (link.get("options", {}) for link in embed.get("chain") or ())
    return next((each.get("group_id") for each in options if each.get("chord")), None)
