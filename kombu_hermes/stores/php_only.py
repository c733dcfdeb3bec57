"""A claim on a message that looks fit for Python, but that its store knows better."""

from dataclasses import dataclass

from kombu_hermes.stores.values import Claim


@dataclass(slots=True, eq=False)
class PhpOnlyClaim(Claim):
    """Its message is forwarded, or fails, as if its envelope were unsupported."""

    reason: str = ""
