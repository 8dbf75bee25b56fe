"""This module runs the page as a process beside the driver,
which holds its standard input open and sends the token through it.
"""

import asyncio
import os
import select
import socket
import sys
from pathlib import Path

_START_UP_SECONDS = 30


def main(descriptor: int, path: Path) -> None:
    os.nice(10)  # trials come first
    token = sys.stdin.readline().strip()
    listener = socket.socket(fileno=descriptor)
    # Unless someone is waiting, it leaves the cores to Ray's start, and a short search never pays for it.
    if sys.stdin in select.select([listener, sys.stdin], [], [], _START_UP_SECONDS)[0]:
        return
    from tuner.views.live.server import serve_until_stdin_ends

    asyncio.run(serve_until_stdin_ends(listener, path, token))


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
