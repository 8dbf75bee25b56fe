"""Decide who may open the page, and what the page may ask for."""

import re
import secrets
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web

from tuner.errors import SettingError
from tuner.space.changes import BUDGET_KEYS
from tuner.space.params import identity, is_number, listed
from tuner.space.spec import Spec

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
_LOOPBACK = r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?"  # on any port, as ssh may forward another
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'self' 'unsafe-inline'; "
        "img-src data: blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # the address holds the token
    "Cross-Origin-Resource-Policy": "same-origin",
}


def gate(token: str) -> Any:
    """Return middleware that checks each request's host, origin and token.

    The token is in the query and not in a cookie, which a browser would send to every port of this machine.
    """

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host", "")
        if not re.fullmatch(_LOOPBACK, host):  # another site may have pointed its own name at this machine
            raise web.HTTPForbidden(text="Open this page as 127.0.0.1 or localhost.")
        if request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            raise web.HTTPForbidden(text="Requests from other pages are refused.")
        if not secrets.compare_digest(request.query.get("token", "").encode(errors="replace"), token.encode()):
            raise web.HTTPForbidden(text="The token is missing or wrong. Open the link that tuner printed last.")
        response = await handler(request)
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    return check


def check_settings(spec: Spec, settings: dict[str, Any]) -> None:
    """Refuse a new key or new text from the page, since text may name code to load or be part of a command."""
    for key, value in settings.items():
        name, _, part = key.removeprefix("space.").rpartition(".")
        if key in (f"search.{budget}" for budget in BUDGET_KEYS):
            continue
        if not key.startswith("space.") or name not in spec.space or part not in ("low", "high", "choices"):
            raise SettingError((key,), "the page changes only the budget, and the ends or choices of a searched key.")
        if part == "choices" and isinstance(value, list):
            known = set(map(identity, spec.space[name].choices or []))
            if new := [choice for choice in value if not is_number(choice) and identity(choice) not in known]:
                raise SettingError((key,), f"the page adds only numbers. For {listed(new):.60}, use `tuner set`.")
