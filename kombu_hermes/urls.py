"""Broker URLs."""

import re
from urllib.parse import parse_qsl

_PASSWORD = re.compile(r"^([\w+.-]+://[^:/@]*:).*(@[^@]*)$", re.DOTALL)
_SECRET_OPTION = re.compile(r"([?&][^=&]*(?:password|passwd|secret|token|_url)[^=&]*=)[^&]*")


def split_query(url: str) -> tuple[str, dict[str, str]]:
    """A URL without its query, and the options in that query."""
    address, _, query = url.partition("?")
    return address, dict(parse_qsl(query, keep_blank_values=True))


def hide_password(url: str, mask: str = "**") -> str:
    parts = re.split(r";(?=[\w+.-]+://)", url)
    parts = [_SECRET_OPTION.sub(lambda found: found[1] + mask, part) for part in parts]
    return ";".join(_PASSWORD.sub(lambda found: found[1] + mask + found[2], part) for part in parts)
