"""``celery hermes web`` in Chromium, beside a real worker."""

import re
import shutil
import sys
import time

import pytest
from playwright.sync_api import expect, sync_playwright

from kombu_hermes import Emitter
from kombu_hermes.transport.consumer.upkeep import TICK_SECONDS
from tests.support.processes import require
from tests.support.project import Project
from tests.web.conftest import PAGES

pytestmark = pytest.mark.xdist_group("chromium")

MARKUP = '<img src=x id=planted>"</pre></textarea><b id=planted>'
APP = """
from celery_hermes import Concurrency, Hermes, LimitedTask

hermes = Hermes(app, forward_to="php")

@hermes.handler("charge")
def charge(message):
    if not os.path.exists("mended.gate"):
        raise KeyError("no such card")
    note(message.payload["order"])

@hermes.handler("ping")
def ping(message):
    note("ping")

@hermes.handler(%r)
def odd(message):
    raise ValueError(message.payload["text"])

@app.task(name="sync", base=LimitedTask, limits=[Concurrency(1, key="{customer}")])
def sync(customer):
    gate("sync")
"""


class Shop:
    """A worker and a dashboard. The tests share them, and each uses types of its own."""

    def __init__(self, project):
        url = f"hermes://{project.path}/queues"
        schedule = {"nightly report": {"task": "report", "schedule": 86400}}
        project.write_app(APP % MARKUP, url, beat_scheduler="hermes", beat_schedule=schedule)
        self.project, self.emit = project, project.enter_context(Emitter(url)).emit
        self.web = project.start(sys.executable, "-m", "celery", "-A", "app", "hermes", "web", "--port=0")
        self.worker = project.worker("--beat", pool="prefork")
        found = self.web.wait_for(lambda: re.search(r"(http://127\.0\.0\.1:\d+)/\?token=(\S+)", self.web.log))
        self.address, self.token = found.groups()


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with Project(tmp_path_factory.mktemp("web") / "project") as project:
        yield Shop(project)


@pytest.fixture(scope="module")
def browser():
    require("chromium")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def open_page(browser, shop):
    """Pages that are signed in. None may raise, break the content policy, or ask another server."""
    faults = []

    def open_one(**options):
        page = browser.new_context(base_url=shop.address, **options).new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda each: each.url.startswith(shop.address) or faults.append(each.url))
        page.goto(f"/?token={shop.token}")
        return page

    yield open_one
    for context in browser.contexts:
        context.close()
    assert faults == []


def reload_until(shop, page, text):
    shop.project.wait_until(
        lambda: page.reload() and text in page.inner_text("main"), explain=lambda: page.inner_text("main")
    )


def press(page, name):
    """Reach a link or a button with Tab, and press Enter."""
    target = page.get_by_role("link", name=name, exact=True).or_(
        page.get_by_role("button", name=name, exact=True)
    )
    expect(target).to_be_visible()
    for _ in range(60):
        page.keyboard.press("Tab")
        if target.evaluate("element => element === document.activeElement"):
            assert target.evaluate("element => getComputedStyle(element).outlineStyle") != "none"
            with page.expect_navigation():
                return page.keyboard.press("Enter")
    pytest.fail(f"Tab never reaches {name}")


def test_failures_are_read_and_then_discarded_or_replayed(shop, open_page):
    ids = [shop.emit("charge", {"order": order, "password": "hunter2"}).id for order in range(3)]
    page = open_page()
    assert page.url == f"{shop.address}/"
    page.goto("/failures?type=charge")
    reload_until(shop, page, "3 messages in 1 group")
    page.get_by_role("link", name="charge", exact=True).click()
    expect(page.locator("#traceback")).to_contain_text('raise KeyError("no such card")')
    expect(page.locator("#traceback")).not_to_contain_text("trace_task")

    page.get_by_role("link", name=ids[0]).click()
    expect(page.locator("#payload")).not_to_contain_text("hunter2")
    page.get_by_role("link", name="Show 1 hidden value").click()
    expect(page.locator("#payload")).to_contain_text("hunter2")
    page.get_by_role("link", name="Others like it").click()

    expect(page.get_by_role("button", name="Discard selected")).to_be_disabled()
    page.get_by_label(f"Select {ids[0]}").check()
    page.get_by_role("button", name="Discard selected").click()
    page.get_by_role("button", name="Discard 1 message").click()
    expect(page.locator("h1")).to_have_text("Discarded 1 message")

    shop.project.open_gate("mended")
    page.goto("/failures?type=charge")
    press(page, "Replay all that match")
    press(page, "Replay 2 messages")
    expect(page.locator("h1")).to_have_text("Replayed 2 messages")
    shop.project.wait_until(lambda: {*shop.project.notes()} - {"ping"} == {1, 2})
    assert re.search(r"Dashboard: 127\.0\.0\.1: replay .* ended, with 2 done", shop.web.log)


def test_the_overview_pauses_a_queue_and_refreshes_itself_without_losing_the_focus(shop, open_page):
    page = open_page()
    press(page, "Pause hermes")
    page.get_by_role("button", name="Resume hermes").focus()
    time.sleep(3 * TICK_SECONDS)  # A worker looks for pauses once a tick.
    shop.emit("ping")
    expect(page.get_by_text("hermes is paused, with 1 message ready")).to_be_visible()
    assert "ping" not in shop.project.notes()
    page.keyboard.press("Enter")
    shop.project.wait_until(lambda: "ping" in shop.project.notes())
    expect(page.get_by_role("img", name=re.compile(r"In the last hour, [1-9]\d* done"))).to_be_visible()

    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("out of date")


def test_workers_limits_recurring_tasks_and_types_show_what_is_going_on(shop, open_page):
    client = shop.project.client()
    ids = [client.send_task("sync", ["acme"]).id for _ in range(3)]
    shop.emit("invoice")
    page = open_page()
    page.goto("/limits")
    expect(page.get_by_role("row", name="sync acme")).to_contain_text(re.compile(rf"1 of 1\s+2\s+{ids[0]}"))
    page.goto("/workers")
    expect(page.locator(".worker")).to_contain_text(re.compile(f"{shop.worker.name}.*{ids[0]}", re.DOTALL))
    page.goto("/recurring")
    expect(page.get_by_role("row", name="nightly report")).to_contain_text(
        re.compile(r"1 day\s.*\sin \d", re.DOTALL)
    )
    page.goto("/types")
    reload_until(shop, page, "in PHP alone")
    expect(page.get_by_role("row", name="invoice")).to_contain_text("PHP")
    sample = 'hermes_messages_total{type="invoice",outcome="forwarded"} 1'
    shop.project.wait_until(lambda: sample in page.request.get("/metrics").text())
    shop.project.wait_until(lambda: page.request.get("/health").ok)
    shop.project.open_gate("sync")


def test_markup_stays_text_and_every_page_fits_a_phone_in_the_dark(shop, open_page):
    shop.emit(MARKUP, {"text": MARKUP + "x" * 300})
    page = open_page(viewport={"width": 360, "height": 700}, color_scheme="dark")

    def check():
        assert page.locator("#planted").count() == 0, page.url
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, page.url
        for link in page.get_by_role("navigation", name="Pages", exact=True).get_by_role("link").all():
            expect(link).to_be_in_viewport(ratio=1)

    page.goto("/failures")
    reload_until(shop, page, MARKUP)
    for _ in ("the group", "the message"):
        with page.expect_navigation():
            page.get_by_role("row").filter(has_text=MARKUP).get_by_role("link").first.click()
        expect(page.locator("#traceback")).to_contain_text(MARKUP)
        check()
    for url in PAGES:
        page.goto(url)
        check()
    brightness = "Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0])"
    assert page.evaluate(brightness) < 50
    page.emulate_media(color_scheme="light")
    assert page.evaluate(brightness) > 200


def test_signing_in_filtering_and_cancelling_need_no_script(shop, open_page):
    shop.project.client().send_task("reminder", countdown=3600)
    page = open_page(java_script_enabled=False)
    page.get_by_role("button", name="Sign out").click()
    page.get_by_label("Token").fill(shop.token)
    page.get_by_role("button", name="Sign in").click()
    page.get_by_role("link", name="Messages", exact=True).click()
    page.get_by_label("Type").fill("remind*")
    page.get_by_role("button", name="Filter").click()
    page.get_by_role("link", name="Discard all that match").click()
    page.get_by_role("button", name="Discard 1 message").click()
    expect(page.locator("h1")).to_have_text("Discarded 1 message")
