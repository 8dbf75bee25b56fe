"""A real browser, which can reach nothing but loopback."""

import contextlib
import shutil

import pytest
from playwright.sync_api import sync_playwright


def browser_path():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        pytest.skip("no browser on PATH")
    return path


@contextlib.contextmanager
def open_page(path):
    flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=flags)
        yield browser.new_page(viewport={"width": 1280, "height": 900})
        browser.close()
