"""The live page's server is tested here without a browser."""

import json
import socket
import urllib.error
import urllib.request

import pytest

from tests.helpers.folders import begin
from tests.helpers.reports import SPACE
from tests.helpers.searches import feed
from tuner.steering.inbox import Inbox
from tuner.views.live.process import served_beside


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    run, _, search = begin(tmp_path_factory.mktemp("served"), space=SPACE, config={"model": "mine"})
    for _ in range(3):
        feed(search, [3, 2, 1, 1])
    with served_beside(run.path, print) as link:
        yield run, search, link


def fetch(link, route, body=None, **headers):
    address, _, query = link.partition("/?")
    separator = "&" if "?" in route else "?"
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(f"{address}/{route}{separator}{query}", data, headers)
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as answer:
            return answer.status, answer.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


@pytest.mark.parametrize("route", ["", "news", "figures", "log?trial=trial_0000", "files/page.js", "requests"])
def test_every_route_needs_the_token_and_its_own_host_and_origin(served, route):
    run, _, link = served
    body = {"kind": "set", "values": {"search.trials": "9"}} if route == "requests" else None
    for wrong in (link[:-1], link + "x", link.partition("token=")[0], link[:-2] + "%C3%A9"):
        assert fetch(wrong, route, body)[0] == 403
    for header in (
        {"Host": "example.test"},
        {"Host": "localhost.example.test"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ):
        assert fetch(link, route, body, **header)[0] == 403
    assert fetch(link, route, Host="localhost:9000")[0] == (405 if body else 200)
    assert not Inbox(run.path).waiting()


@pytest.mark.parametrize(
    "body",
    [
        {"kind": "set", "values": {"train": "other.py:train"}},
        {"kind": "set", "values": {"command": "[ls]"}},
        {"kind": "set", "values": {"search.storage": "elsewhere"}},
        {"kind": "set", "values": {"space.model.choices": "[other]"}},
        {"kind": "set", "values": {"space.<b>": "{choices: [other]}"}},
        {"kind": "set", "values": {"space.<b>.choices": "[other]"}},
        {"kind": "set", "values": {"space.x.choices": [["other"]]}},
        {"kind": "add", "values": {"<b>": "other"}},
        {"kind": "add", "values": {"model": "other"}},
        {"kind": "add", "values": {"x": "other"}},
        {"kind": "run"},
        [],
    ],
    ids=str,
)
def test_the_page_cannot_bring_in_text_or_change_what_runs(served, body):
    run, _, link = served
    assert fetch(link, "requests", body)[0] == 400
    assert not Inbox(run.path).waiting()


def test_nothing_outside_the_run_folder_is_served(served, tmp_path):
    run, _, link = served
    (tmp_path / "private.log").write_text("private")
    (run.path / "logs").mkdir()
    (run.path / "logs/trial_0000.log").symlink_to(tmp_path / "private.log")
    (run.path / "logs/trial_0001.log").write_text("one\ntwo\n")
    for name in ("trial_0000", tmp_path / "private"):
        assert json.loads(fetch(link, f"log?trial={name}")[1])["text"] == ""
    assert json.loads(fetch(link, "log?trial=trial_0001&start=4")[1])["text"] == "two\n"
    assert fetch(link, "files/server.py")[0] == fetch(link, "run.json")[0] == 404


def test_only_what_is_new_is_sent(served):
    _, search, link = served

    def news(seen):
        return json.loads(fetch(link, f"news?edition={seen['edition']}&version={seen['version']}")[1])

    first = news({"edition": "", "version": 0})
    assert [row["number"] for row in first["rows"]] == [0, 1, 2]
    assert set(news(first)) == {"edition", "version"}
    feed(search, [0.5] * 4)
    second = news(first)
    assert [row["number"] for row in second["rows"]] == [3]
    assert second["overview"]["columns"]["leader"] == "trial_0003"


def test_a_port_in_use_and_a_folder_that_is_no_run_are_refused(served, cli, tmp_path):
    assert "not a run folder" in cli("serve", tmp_path)[2]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        code, _, error = cli("serve", served[0].path, "--port", taken.getsockname()[1])
    assert code == 2
    assert "Give another --port" in error
