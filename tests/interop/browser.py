"""Debian's Chromium, which can reach nothing but loopback."""

import contextlib
import shutil

from playwright.async_api import async_playwright

FLAGS = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]


@contextlib.asynccontextmanager
async def chromium():
    async with async_playwright() as playwright:
        program = shutil.which("chromium")
        assert program, "install chromium"
        browser = await playwright.chromium.launch(executable_path=program, args=FLAGS)
        yield browser
        await browser.close()
