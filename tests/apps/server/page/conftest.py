"""Fixtures for the page's tests, which run Chromium against the real server and a fake model."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.page import REMOTE_HOST
from tests.support.server import TIMEOUT_SECONDS, FakeModel, start_server

expect.set_options(timeout=1000 * TIMEOUT_SECONDS)


@pytest.fixture(scope="module")
def browser():
    if not (path := os.environ.get("CHROMIUM") or shutil.which("chromium")):
        fail_or_skip = pytest.fail if os.environ.get("CI") else pytest.skip
        fail_or_skip("requires Chromium: `apt-get install chromium`, or set CHROMIUM to its path")
    with sync_playwright() as playwright:
        resolver_rules = f"--host-resolver-rules=MAP {REMOTE_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        arguments = [resolver_rules, "--no-proxy-server", "--disable-gpu", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=path, args=arguments)


@pytest.fixture
def server():
    model = FakeModel(download_sizes={"fr": 40_000_000})
    with start_server(model, max_document_mb=1, hosts=[REMOTE_HOST]) as client:
        yield client


@pytest.fixture
def page(browser, server):
    """Open the page; on teardown, assert that there were no script errors, CSP violations or external requests."""
    page = browser.new_page(locale="en-GB")
    errors, urls = [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
    page.on("request", lambda request: urls.append(request.url))
    page.goto(server.url)
    expect(page.locator("#model")).to_contain_text("fake")
    yield page
    page.close()
    assert not errors
    assert all(url.startswith(("http://127.0.0.1:", f"http://{REMOTE_HOST}:", "blob:", "data:")) for url in urls)
