"""Nothing of a trial's reaches the Hub, by any route. The Hub here is a mock on loopback."""

import http.server
import subprocess
import sys
import threading

import pytest

from tests.helpers.trainer_programs import TRAINER, Worker

ROUTES = """
import subprocess, sys, urllib.request
import datasets, httpx, huggingface_hub, requests

def tried(push):
    try:
        push()
    except Exception as error:
        return type(error).__name__

url = os.environ["HF_ENDPOINT"]
trainer = make(push_to_hub=True, hub_model_id="me/model", hub_token="hf_madeUpForThisTest0123")
trainer.train()
trainer.save_model()
pushes = [
    trainer.push_to_hub,
    lambda: trainer.model.push_to_hub("me/model"),
    lambda: trainer.model.save_pretrained("final", push_to_hub=True, repo_id="me/model"),
    lambda: trainer.model.config.save_pretrained("final", push_to_hub=True, repo_id="me/model"),
    lambda: datasets.Dataset.from_dict({"a": [1]}).push_to_hub("me/data"),
    lambda: huggingface_hub.ModelCard("text").push_to_hub("me/model"),
    lambda: huggingface_hub.create_repo("model").repo_id,
    lambda: huggingface_hub.upload_file(path_or_fileobj=b"1", path_in_repo="a", repo_id="me/model"),
    lambda: huggingface_hub.HfApi().upload_folder(folder_path="final", repo_id="me/model", run_as_future=True).result(),
    lambda: huggingface_hub.HfApi().delete_repo("me/model"),
]
raw = [
    lambda: requests.post(f"{url}/api/repos/create"),
    lambda: httpx.put(f"{url}/me/model"),
    lambda: urllib.request.urlopen(f"{url}/api/repos/create", data=b"{}"),
    lambda: subprocess.run(["git", "-C", "clone", "push", f"{url}/me/model", "HEAD:main"], check=True),
]
json.dump([list(map(tried, pushes)), list(map(tried, raw))], open("truth.json", "w"))
subprocess.run([sys.executable, "-m", "huggingface_hub.cli.hf", "upload", "me/model", "p.py"])
requests.get(f"{url}/me/model/resolve/main/config.json")
"""


@pytest.fixture
def requests_to_the_hub(monkeypatch, tmp_path):
    seen = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def answer(self):
            seen.append(f"{self.command} {self.path}")
            self.send_error(404)

        do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = answer

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("HF_HUB_DISABLE_UPDATE_CHECK", "1")
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.delenv("HF_HUB_OFFLINE")
        yield seen
        server.shutdown()


def test_no_route_changes_the_hub_and_the_program_runs_to_its_end(tmp_path, requests_to_the_hub):
    git = ["git", "-C", tmp_path / "clone", "-c", "user.name=a", "-c", "user.email=a@example.com"]
    subprocess.run(["git", "init", "--quiet", tmp_path / "clone"], check=True)
    subprocess.run([*git, "commit", "--quiet", "--allow-empty", "--message", "first"], check=True)

    worker = Worker(tmp_path, TRAINER + ROUTES, max_epochs=3).run()

    errors_of_pushes, errors_of_raw_requests = worker.truth
    assert errors_of_pushes == [None] * 10
    assert all(errors_of_raw_requests)
    assert [one for one in requests_to_the_hub if not one.startswith(("GET", "HEAD")) or "receive-pack" in one] == []
    assert requests_to_the_hub[-1] == "GET /me/model/resolve/main/config.json"
    assert not any(b"hf_madeUp" in path.read_bytes() for path in worker.checkpoints[-1].iterdir())


def test_the_mock_sees_a_push_that_is_no_trials(requests_to_the_hub):
    subprocess.run([sys.executable, "-c", "import huggingface_hub as hub; hub.create_repo('a')"], capture_output=True)
    assert "POST /api/repos/create" in requests_to_the_hub
