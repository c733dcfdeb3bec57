"""Tells a TLS handshake that was refused from a connection that broke."""

import re

_REASON = re.compile(r"\[SSL: (\w+)\]")
_BROKEN = re.compile("EOF|BAD_RECORD_MAC|SHUTDOWN|INTERNAL_ERROR|BAD_LENGTH|BAD_WRITE_RETRY")


def is_tls_refusal(error: BaseException) -> bool:
    """It goes by the text, since client libraries wrap OpenSSL's error and keep only that."""
    reason = _REASON.search(str(error))
    return reason is not None and not _BROKEN.search(reason[1])
