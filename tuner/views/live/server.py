"""Serve the page's routes."""

import asyncio
import math
import socket
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import plotly.offline
import pydantic
from aiohttp import web

from tuner.errors import InputError, TunerError, first_line
from tuner.files import strict_json
from tuner.lock import is_locked
from tuner.space.document import parse_value
from tuner.steering import client
from tuner.steering.requests import Add, Request, Set
from tuner.views.live import guard
from tuner.views.live.feed import Feed
from tuner.views.live.process import link, listen, new_token
from tuner.views.page import templates

_VIEWS = Path(__file__).parents[1]
_FILES = ["page/theme.css", "page/plots.js", "page/table.js", "live/page.css", "live/page.js", "live/dialogs.js"]
_REQUEST: pydantic.TypeAdapter[Request] = pydantic.TypeAdapter(Request)
_HOLD_SECONDS = 120  # browsers give up on a request after five minutes
_LAST_ANSWER_SECONDS = 10
_UNLOCK_SECONDS = 2
_READER_SECONDS = 1  # in which an open page asks again for the end


class Server:
    def __init__(self, path: Path, token: str) -> None:
        self._path = path
        self._token = token
        self._feed = Feed(path)
        self.is_ending = asyncio.Event()
        self._readers: list[web.Request] = []
        """The open pages, each of which waits for the end."""
        self._last_reader_at = -math.inf
        self._files = {Path(name).name: (_VIEWS / name).read_text("utf-8") for name in _FILES}
        self._files["plotly.js"] = plotly.offline.get_plotlyjs()
        self.app = web.Application(middlewares=[guard.gate(token), _errors_as_answers])
        self.app.add_routes(
            [
                web.get("/", self._page),
                web.get("/files/{name}", self._file),
                web.get("/news", self._news),
                web.get("/figures", self._figures),
                web.get("/end", self._end),
                web.get("/log", self._log),
                web.post("/requests", self._request),
            ]
        )

    async def _page(self, request: web.Request) -> web.Response:
        template = templates().get_template("live/page.html")
        page = template.render(name=self._path.resolve().name, token=self._token, parts={})
        return web.Response(text=page, content_type="text/html")

    async def _file(self, request: web.Request) -> web.Response:
        name = request.match_info["name"]
        if name not in self._files:
            raise web.HTTPNotFound
        kind = "text/css" if name.endswith(".css") else "text/javascript"
        return web.Response(
            text=self._files[name], content_type=kind, headers={"Cache-Control": "private, max-age=86400"}
        )

    async def _news(self, request: web.Request) -> web.Response:
        return _json(self._feed.news(request.query.get("edition", ""), _number(request, "version")))

    async def _figures(self, request: web.Request) -> web.Response:
        return _json(self._feed.figures())

    async def _end(self, request: web.Request) -> web.Response:
        """Hold the request until the server ends, and then answer with all that the page is to keep."""
        self._readers.append(request)
        try:
            await asyncio.wait_for(self.is_ending.wait(), _HOLD_SECONDS)
            return _json({"news": self._feed.news("", 0), "figures": self._feed.figures()})
        except TimeoutError:
            return _json(None)
        finally:
            self._readers = [reader for reader in self._readers if reader is not request]
            self._last_reader_at = time.monotonic()

    def is_needed(self) -> bool:
        """Whether a page is open on a search that may yet go on."""
        is_read = any(reader.transport for reader in self._readers)
        is_read |= time.monotonic() < self._last_reader_at + _READER_SECONDS
        try:
            return is_read and not self._feed.has_ended()
        except (TunerError, OSError):  # the run folder has been moved or deleted
            return False

    async def _log(self, request: web.Request) -> web.Response:
        return _json(self._feed.log(request.query.get("trial", ""), _number(request, "start")))

    async def _request(self, request: web.Request) -> web.Response:
        try:
            asked = _REQUEST.validate_json(await request.read())
        except ValueError as error:
            raise InputError(f"That is no request: {first_line(error)}") from None
        if isinstance(asked, Add | Set):  # as they were typed, so they are read as the commands read them
            typed = {key: value.strip() for key, value in asked.values.items() if isinstance(value, str)}
            asked.values.update({key: parse_value(text, key) for key, text in typed.items()})
        if isinstance(asked, Set):
            guard.check_settings(self._feed.run.spec, asked.values)
        return _json({"text": await asyncio.to_thread(client.send, self._path, asked, "live page")})


@web.middleware
async def _errors_as_answers(request: web.Request, handler: guard.Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except (TunerError, OSError) as error:
        return _json({"text": str(error)}, status=400 if isinstance(error, InputError) else 500)


def _json(value: Any, status: int = 200) -> web.Response:
    body = strict_json(value, indent=None).encode(errors="backslashreplace")
    return web.Response(body=body, status=status, content_type="application/json", charset="utf-8")


def _number(request: web.Request, name: str) -> int:
    try:
        return int(request.query.get(name, "0"))
    except ValueError:
        raise InputError(f"{name} must be a whole number.") from None


def serve_here(path: Path, port: int | None, say: Callable[[str], None]) -> None:
    """Serve the page from this process until SIGINT or SIGTERM."""
    token = new_token()
    server = Server(path, token)
    with listen(port) as listener:
        say(f"Live page: {link(listener, token)}")
        say("Ctrl-C ends the page, and leaves the search as it is.")
        web.run_app(server.app, sock=listener, print=None, access_log=None, shutdown_timeout=1)


async def serve_until_stdin_ends(listener: socket.socket, path: Path, token: str) -> None:
    """Serve beside a driver. After an interruption, go on while a page is open, so that it shows the resume."""
    server = Server(path, token)
    runner = web.AppRunner(server.app, access_log=None, shutdown_timeout=_LAST_ANSWER_SECONDS)
    await runner.setup()
    await web.SockSite(runner, listener).start()
    await asyncio.to_thread(sys.stdin.read)
    deadline = time.monotonic() + _UNLOCK_SECONDS
    while is_locked(path) and time.monotonic() < deadline:  # a killed driver's pipe may close before its lock does
        await asyncio.sleep(0.05)
    while server.is_needed():
        await asyncio.sleep(_READER_SECONDS / 2)
    server.is_ending.set()
    await runner.cleanup()
