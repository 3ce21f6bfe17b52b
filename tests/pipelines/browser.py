"""The system's Chromium, which may reach nothing but loopback."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

OFFLINE = """--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update
    --disable-sync"""
WAIT_MS = 30_000


@contextmanager
def chromium(need):
    need(shutil.which("chromium"), "chromium is not installed")
    expect.set_options(timeout=WAIT_MS)
    with sync_playwright() as playwright:
        flags = [*OFFLINE.split(), "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@contextmanager
def watched(browser, **options):
    """Yield a context whose pages may raise no error, break no policy and ask nothing of another host."""
    context, problems = browser.new_context(**options), []
    own = ("file:", "data:", "blob:", "http://127.0.0.1:")
    context.on("weberror", lambda error: problems.append(error.error))
    context.on("console", lambda said: "Content Security" in said.text and problems.append(said.text))
    context.on("request", lambda request: request.url.startswith(own) or problems.append(request.url))
    try:
        yield context
    finally:
        context.close()
    assert not problems


def judge(page, key):
    """Press A or R once the finding has been on the screen long enough."""
    expect(page.locator("#reject")).to_be_enabled()
    page.keyboard.press(key)
