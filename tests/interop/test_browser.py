"""The dashboard in Chromium."""

import asyncio
import re

import pytest
from playwright.async_api import expect

from sandbox import ROOT
from tests.interop.browser import chromium
from tests.support import BRISK, LASTING

MARKUP = '"><img src=x onerror="document.title=1"><script>document.title=1</script>{{7*7}}'

expect.set_options(timeout=30_000)


@pytest.fixture
async def page():
    async with chromium() as browser:
        page = await browser.new_page()
        errors, page.asked = [], []
        page.on("pageerror", errors.append)
        page.on("console", lambda m: "Security Policy" in m.text and errors.append(m.text))
        page.on("request", lambda request: page.asked.append(request.url))
        yield page
        assert not errors
        assert all(url.startswith("http://127.0.0.1:") for url in page.asked)


async def test_it_follows_a_partition_without_being_reloaded(page, api, standalone):
    await page.goto(standalone.url)
    await page.evaluate("window.mark = 1")
    await page.get_by_role("searchbox").fill("half typed")
    heading = page.get_by_role("heading", level=1)
    await expect(heading).to_have_text("No instances yet")

    for name in "abcdef":
        await api.join(name, 0.5, lease=BRISK)
    await expect(heading).to_have_text("All 6 instances healthy")
    await expect(page.get_by_label("Namespace")).to_contain_text("shop")
    link = page.get_by_role("link", name="orders")
    await link.focus()

    api.silence(*"abc")
    banner = page.locator(".banner")
    for words in ("shop is in self-preservation", "3 of 6 are renewing (50%)", "threshold 85%"):
        await expect(banner).to_contain_text(words)
    await expect(banner.get_by_role("row")).to_have_count(4)
    await expect(banner.get_by_role("row").last).to_contain_text("UTC in 15 min")
    for name in "abc":
        api.keep_beating(name, 0.5)
    await expect(banner).to_have_count(0)

    await expect(link).to_be_focused()
    await expect(page.get_by_role("searchbox")).to_have_value("half typed")
    assert await page.evaluate("window.mark") == 1
    standalone.stop()
    await expect(page.get_by_role("status")).to_contain_text("No answer since")
    standalone.start()
    await expect(page.get_by_role("status")).to_have_text("Live")


async def test_the_keyboard_leads_to_an_instance_whose_bar_moves(page, api, standalone):
    for number in range(120):
        await api.register(f"i{number}", metadata={"shard": f"s{number}x"}, lease=LASTING)
    await api.register("i77", metadata={"shard": "s77x"}, lease={"intervalSeconds": 30})
    await page.goto(f"{standalone.url}/?q=")
    await page.get_by_role("link", name="Next").press("Enter")
    await expect(page.get_by_role("navigation")).to_contain_text("100 of 120")

    await page.keyboard.press("/")
    await page.keyboard.type("shard=s77x\n")
    await expect(page.get_by_role("heading", level=1)).to_have_text("1 instance")
    for key in ("Tab", "Enter", "Tab", "Enter"):
        await page.keyboard.press(key)
    await expect(page.get_by_role("heading", level=1)).to_have_text("i77 Healthy")
    await expect(page.locator("main")).to_contain_text("127.0.0.1, with no credential")

    width = "parseFloat(document.querySelector('[data-unheard]').getAttribute('width'))"

    async def wait_for(condition):
        while not await page.evaluate(f"{width} {condition}"):
            await page.wait_for_timeout(50)

    async with asyncio.timeout(30):
        await wait_for("> 2")
        api.keep_beating("i77", 0.5)
        await wait_for("< 1")


async def test_what_tries_to_be_markup_stays_text(page, api, standalone):
    await page.goto(f"{standalone.url}/?namespace=shop&instance=a")
    spec = {"service": MARKUP, "instanceId": MARKUP, "hostName": MARKUP}
    await api.register("a", metadata={MARKUP: MARKUP}, lease=LASTING, **spec)

    async def shown(times):
        await expect(page.get_by_text(MARKUP, exact=True)).to_have_count(times)
        assert await page.locator("main img, main script, form img").count() == 0
        assert (await page.title()).endswith("pulsegate")

    await shown(5)
    await page.reload()
    await shown(5)
    await page.get_by_role("link", name=MARKUP).click()
    await shown(3)
    await page.get_by_role("searchbox").fill(MARKUP)
    await page.keyboard.press("Enter")
    await shown(4)
    await expect(page.get_by_role("searchbox")).to_have_value(MARKUP)
    await page.goto(standalone.url)
    await shown(1)


async def test_it_is_light_or_dark_and_fits_a_phone(page, api, standalone):
    await api.register("a" * 200, service="s" * 300, lease=LASTING)
    await page.set_viewport_size({"width": 390, "height": 800})
    colours = set()
    for scheme, query in (("light", "q="), ("dark", "namespace=shop&instance=" + "a" * 200)):
        await page.emulate_media(color_scheme=scheme)
        await page.goto(f"{standalone.url}/?{query}")
        colours.add(await page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert await page.evaluate("document.documentElement.scrollWidth") == 390
    assert len(colours) == 2


async def test_the_documented_way_in_works(ns, operator, fleet):
    docs = (ROOT / "docs" / "operations.md").read_text()
    script = re.search(r"```sh\n(.*?)kubectl \S+ \S+ port-forward", docs, re.DOTALL)[1]
    script = script.replace("-n pulsegate", f"-n {ns.name}").replace("=pulsegate:", f"={ns.name}:")
    token = (await ns.cluster.run("sh", "-ec", script)).split()[-1]
    async with chromium() as browser:
        page = await browser.new_page(http_credentials={"username": "me", "password": token})
        await page.goto(operator.url)
        await fleet.register("a", lease=LASTING)
        await expect(page.get_by_role("heading", level=1)).to_have_text("1 instance healthy")
        await expect(page.locator("main")).not_to_contain_text("that you may see")
