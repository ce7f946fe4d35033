import shutil

import pytest
from playwright.sync_api import sync_playwright
from support.console import Console
from support.serving import serving, shop

CHROMIUM = shutil.which("chromium")
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
EXPOSED = {"capabilities": ["echo", "speak", "story"], "entities": ["Counter"], "signals": ["*"]}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("served"), shop(), expose=EXPOSED) as served:
        yield served


@pytest.fixture(scope="module")
def api(served):
    return served.client()


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("the console's tests need chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture
def console(browser, served, tmp_path):
    """Every test also shows that no script fails, and that no request leaves or leaks the token."""
    with browser.new_context() as context:
        page, requested, faults = context.new_page(), [], []
        context.on("request", lambda request: requested.append(request.url))
        page.on("pageerror", faults.append)
        page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
        yield Console(page, served, tmp_path)
        assert context.cookies() == []
    assert faults == []
    assert requested
    for url in (each.partition("#")[0] for each in requested):
        assert url.startswith(f"{served.url}/")
        assert served.token not in url
        assert "planted" not in url
