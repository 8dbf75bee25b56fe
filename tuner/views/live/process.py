"""Give the page an address and a process of its own, so that it can neither slow nor end the driver."""

import contextlib
import os
import secrets
import socket
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

from tuner.children import start_module
from tuner.errors import InputError

_USUAL_PORT = 8280
_END_SECONDS = 3  # in which it usually ends. It does so by itself, also after this process


def new_token() -> str:
    return secrets.token_urlsafe(24)


def listen(port: int | None) -> socket.socket:
    """Listen on loopback. Without a port, take the usual one, or else any that is free."""
    try:
        return socket.create_server(("127.0.0.1", _USUAL_PORT if port is None else port))
    except OSError as error:
        if port is not None:
            cause = os.strerror(error.errno or 0)
            raise InputError(f"Cannot listen on port {port}: {cause}. Give another --port.") from None
        return socket.create_server(("127.0.0.1", 0))


def link(listener: socket.socket, token: str) -> str:
    return f"http://127.0.0.1:{listener.getsockname()[1]}/?token={token}"


@contextlib.contextmanager
def served_beside(path: Path, say: Callable[[str], None]) -> Iterator[str | None]:
    """Start the page and yield its link, or None if it could not start.

    It ends with this block or this process, unless the search is interrupted while someone has the page open.
    """
    server = None
    address = None
    try:
        server, address = _start(path)
    except OSError as error:
        say(f"The live page did not start ({error}). The search goes on without it.")
    else:
        say(f"Live page: {address}")
    try:
        yield address
    finally:
        if server:
            with contextlib.suppress(subprocess.TimeoutExpired):
                server.communicate(timeout=_END_SECONDS)


def _start(path: Path) -> tuple[subprocess.Popen[bytes], str]:
    token = new_token()
    with listen(None) as listener:
        server = start_module(
            "tuner.views.live.beside",
            listener.fileno(),
            path.absolute(),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"OMP_NUM_THREADS": "1"},
            pass_fds=[listener.fileno()],
            start_new_session=True,  # Ctrl-C is for the driver
        )
        assert server.stdin
        os.write(server.stdin.fileno(), f"{token}\n".encode())  # any user of the machine can read a command line
        return server, link(listener, token)
