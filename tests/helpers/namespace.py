"""A network of loopback alone, for tests in which Ray could otherwise reach out."""

import functools
import shutil
import subprocess


@functools.cache
def loopback_only():
    """The words to put before a command, or none where no such network can be made."""
    words = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    is_possible = shutil.which("unshare") and subprocess.run([*words, "true"], capture_output=True).returncode == 0
    return words if is_possible else []
