"""Run the page as a process beside the driver, which holds its standard input open and sends the token there."""

import asyncio
import os
import select
import socket
import sys
from pathlib import Path


def main(descriptor: int, path: Path) -> None:
    token = sys.stdin.readline().strip()
    listener = socket.socket(fileno=descriptor)
    # The server is loaded for its first visitor, so a search that nobody watches never pays for it.
    if sys.stdin in select.select([listener, sys.stdin], [], [])[0]:
        return
    from tuner.views.live.server import serve_until_stdin_ends

    os.nice(10)  # trials come first, now that the visitor has not long to wait
    asyncio.run(serve_until_stdin_ends(listener, path, token))


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
