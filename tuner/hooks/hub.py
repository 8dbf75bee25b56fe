"""Keep a trial's uploads from the Hugging Face Hub, while its downloads go on.

The calls that programs make do nothing, so that they run on to their end. Beneath those, no request that could change
the Hub is sent at all.
"""

from __future__ import annotations

import concurrent.futures
import functools
import os
import re
import sys
import urllib.parse
from typing import Any

from .. import session
from . import program

_CHANGES = re.compile(
    r"(create|delete|upload|preupload|update|move|duplicate|add|merge|super_squash|permanently|batch|sync|copy)(_|$)"
)
_READS = re.compile(r"/paths-info\b|/whoami")  # which the Hub takes as POST too
_NOTE = "The training pushes to the Hub. A trial does not."
# These classes ask the Hub more as they push, such as what the repository holds that they have just made.
_PUSHERS = {
    "huggingface_hub.repocard": ["RepoCard"],
    "transformers.utils.hub": ["PushToHubMixin"],
    "datasets.arrow_dataset": ["Dataset"],
    "datasets.dataset_dict": ["DatasetDict", "IterableDatasetDict"],
    "datasets.iterable_dataset": ["IterableDataset"],
}


def _endpoints() -> set[str]:
    return {"https://huggingface.co", "https://hf.co", os.environ.get("HF_ENDPOINT", "https://hf.co").rstrip("/")}


def git_variables(environment: dict[str, str]) -> dict[str, str]:
    """Return the variables by which `git push` to the Hub fails before it connects."""
    count = int(environment.get("GIT_CONFIG_COUNT") or 0)
    endpoints = {*_endpoints(), environment.get("HF_ENDPOINT", "https://hf.co"), "git@hf.co:", "ssh://git@hf.co"}
    variables = {"GIT_CONFIG_COUNT": str(count + len(endpoints))}
    for number, endpoint in enumerate(sorted(endpoints), count):
        variables[f"GIT_CONFIG_KEY_{number}"] = "url./a-trial-does-not-push/.pushInsteadOf"
        variables[f"GIT_CONFIG_VALUE_{number}"] = endpoint
    return variables


def keep_off_the_hub(owner: Any) -> None:
    """Make the class's `push_to_hub` do nothing in a trial."""

    def push(original: Any, *arguments: Any, **options: Any) -> Any:
        if not session.is_in_a_search():
            return original(*arguments, **options)
        return session.note("no push", _NOTE)

    if hasattr(owner, "push_to_hub"):
        program.wrap(owner, "push_to_hub", push)


def hook_pushers(module: Any) -> None:
    for name in _PUSHERS[module.__name__]:
        keep_off_the_hub(getattr(module, name))


def hook_api(module: Any) -> None:
    for name in filter(_CHANGES.match, list(vars(module.HfApi))):
        program.wrap(module.HfApi, name, functools.partial(_pretend, name))
        if hasattr(module, name):  # the function of that name is a method that has been bound already
            setattr(module, name, getattr(module.api, name))


def _pretend(name: str, original: Any, api: Any, *arguments: Any, **options: Any) -> Any:
    """Return what the call would have, as far as programs look at it."""
    session.note("no push", _NOTE)
    module = sys.modules["huggingface_hub.hf_api"]
    repository = str(options.get("repo_id") or next(iter(arguments), "trial"))
    url = f"{api.endpoint}/{repository if '/' in repository else f'trial/{repository}'}"
    result = None
    if name == "create_repo":
        result = module.RepoUrl(url, endpoint=api.endpoint)
    elif name == "create_commit" or name.startswith(("upload", "delete_f")):
        result = module.CommitInfo("https://huggingface.co/trial/trial/commit/0", "", "", "0")
    if not options.get("run_as_future"):
        return result
    future: concurrent.futures.Future[Any] = concurrent.futures.Future()
    future.set_result(result)
    return future


def _refuse_a_change(method: str, host: str, port: int | None, path: str) -> None:
    if method.upper() in ("GET", "HEAD", "OPTIONS") or _READS.search(path):
        return
    for endpoint in map(urllib.parse.urlsplit, _endpoints()):
        if host == endpoint.hostname and endpoint.port in (None, port):
            raise PermissionError(f"A trial changes nothing on the Hub, so its {method} to {host} was not sent.")


def hook_http(module: Any) -> None:
    def put_request(original: Any, connection: Any, method: str, url: str, *rest: Any, **options: Any) -> Any:
        host = connection._tunnel_host or connection.host  # the first is set behind a proxy
        _refuse_a_change(method, host, connection._tunnel_port or connection.port, url)
        return original(connection, method, url, *rest, **options)

    program.wrap(module.HTTPConnection, "putrequest", put_request)


def hook_httpx(module: Any) -> None:
    def send(original: Any, client: Any, request: Any, **options: Any) -> Any:
        _refuse_a_change(request.method, request.url.host, request.url.port, request.url.path)
        return original(client, request, **options)

    program.wrap(module.Client, "send", send)
    program.wrap(module.AsyncClient, "send", send)
