"""Choose ports that another process binds only seconds later, as Ray's dashboard and torch do."""

import contextlib
import errno
import secrets
import socket
from collections.abc import Iterator

# Ray's workers have those below. The system gives those above to any connection, which could take one meanwhile.
_QUIET_PORTS = range(20_000, 32_768)


@contextlib.contextmanager
def claimed_port(usual: int | None = None) -> Iterator[int]:
    """Yield the usual port if it is free, or else another.

    The block holds the UDP port of the same number, so that no other search or trial chooses it too.
    """
    port = usual or secrets.choice(_QUIET_PORTS)
    while True:
        with socket.socket(type=socket.SOCK_DGRAM) as claim:
            if _takes(claim, port):
                yield port
                return
        port = secrets.choice(_QUIET_PORTS)


def _takes(claim: socket.socket, port: int) -> bool:
    try:
        claim.bind(("127.0.0.1", port))
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        return False
    return True
