"""Who may see the dashboard, and from where a change may come."""

import hashlib
import hmac
import ipaddress
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import urlsplit

from flask import abort, g, redirect, render_template, request
from itsdangerous import BadData, TimestampSigner
from werkzeug import Response

from celery_hermes.web.formatting import link, link_here

_SESSION_SECONDS = 12 * 3600
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # With no-referrer, a form's Origin would be null.
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class Guard:
    """Checks each request before any view sees it."""

    def __init__(
        self,
        token: str | None,
        authorize: Callable[[dict[str, Any]], object] | None,
        hosts: Iterable[str],
        read_only: bool,
    ) -> None:
        self._digest = None if token is None else _digest(token)
        # The key comes from the token, so every process accepts a session, and a new token ends them all.
        self._signer = self._digest and TimestampSigner(self._digest, "session", digest_method=hashlib.sha256)
        self._authorize = authorize
        self._hosts = {"localhost", *map(_name_in, hosts)} - {""}
        self._read_only = read_only

    def check(self) -> Response | None:
        """Return or raise the answer to a request that may not go on."""
        self._check_host()
        if request.endpoint == "static":
            return None
        is_change = request.method not in ("GET", "HEAD")
        has_bearer = self._is_token(_bearer())
        if is_change and not _is_from_own_page(unless_told=has_bearer):
            abort(403, "A change must come from the dashboard's own pages, or carry the token as a bearer.")
        if request.endpoint in ("sign_in", "sign_out"):
            return None
        if not is_change and self._is_token(request.args.get("token")):
            return self._open_session(link_here(but="token"))  # This takes it out of the address bar.
        g.has_session = self._has_session()
        if not (has_bearer or g.has_session or (self._authorize and self._authorize(request.environ))):
            return self._refuse(is_wrong="token" in request.args)
        g.is_admitted = True
        if is_change and self._read_only:
            abort(403, "This dashboard is read-only.")
        return None

    def sign_in(self) -> Response:
        if self._is_token(request.form.get("token")):
            return self._open_session(link("overview.page"))
        return self._refuse(is_wrong=True)

    def sign_out(self) -> Response:
        response = redirect(link("overview.page"), 303)
        response.delete_cookie(_cookie_name(), request.script_root or "/")
        return response

    def _check_host(self) -> None:
        """Another site can point a name of its own at this address, but cannot pose as an address."""
        name = _name_in(request.host)
        if name not in self._hosts and not _is_address(name):
            abort(
                400, "The dashboard is not known by this name. Add it with --allow-host, or to hosts=[...]."
            )

    def _is_token(self, text: str | None) -> bool:
        return bool(self._digest and text and hmac.compare_digest(_digest(text), self._digest))

    def _has_session(self) -> bool:
        try:
            return bool(
                self._signer
                and self._signer.unsign(request.cookies.get(_cookie_name(), ""), _SESSION_SECONDS)
            )
        except BadData:
            return False

    def _open_session(self, target: str) -> Response:
        assert self._signer
        response = redirect(target, 303)
        response.set_cookie(
            _cookie_name(),
            self._signer.sign("in").decode(),
            path=request.script_root or "/",
            secure=request.is_secure or request.headers.get("Origin", "").startswith("https:"),
            httponly=True,
            samesite="Lax",
        )
        return response

    def _refuse(self, *, is_wrong: bool) -> Response:
        if self._digest is None:
            abort(403, "You may not see this dashboard. Sign in to the site that it is a part of.")
        page = render_template("sign_in.html", is_wrong=is_wrong)
        return Response(page, 401, {"WWW-Authenticate": "Bearer"}, mimetype="text/html")


def add_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    if request.endpoint != "static":
        response.headers["Cache-Control"] = "no-store"
    return response


def visitor() -> str:
    """Who made this request, for the log."""
    user, address = request.environ.get("REMOTE_USER"), request.remote_addr or "an unknown address"
    return f"{user} at {address}" if user else address


def _is_from_own_page(*, unless_told: bool) -> bool:
    """Browsers say where a request comes from. A script says nothing, and is believed if it has the token."""
    site, origin = request.headers.get("Sec-Fetch-Site"), request.headers.get("Origin")
    if site is not None:
        return site == "same-origin"
    if origin is not None:
        return origin.partition("://")[2].lower() == request.host.lower()
    return unless_told


def _bearer() -> str | None:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token if scheme.lower() == "bearer" else None


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.strip().encode(errors="replace")).digest()


def _cookie_name() -> str:
    """Browsers share cookies among the ports of a host, so two dashboards there need two names."""
    port = request.host.rpartition(":")[2]
    return f"hermes_session_{port}" if port.isdecimal() else "hermes_session"


def _name_in(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
