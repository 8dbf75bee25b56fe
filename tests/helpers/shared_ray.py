"""Keeps a local Ray up for many tests. It prints how to join it, and ends when its input is closed."""

import contextlib
import json
import sys

import ray

from tuner.runtime.driver.connect import connect

answer = sys.stdout  # nothing else may go there, such as the word that Ray is started a second time
with contextlib.redirect_stdout(sys.stderr), connect(None, dashboard=False, threads=1) as cluster:
    variables = {"RAY_ADDRESS": ray.get_runtime_context().gcs_address, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    variables |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN_PATH": cluster.token_file}
    print(json.dumps(variables if cluster.token_file else {}), file=answer, flush=True)
    sys.stdin.read()
