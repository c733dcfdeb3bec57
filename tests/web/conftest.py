import html
import re

import pytest

from celery_hermes.web import create_app
from tests.cli.conftest import cli, disk, queues, queues_at  # noqa: F401
from tests.support.waiting import wait_until

TOKEN = "a token for the tests"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
PAGES = ["/", "/failures", "/messages", "/workers", "/limits", "/recurring", "/types"]


class Page:
    """An answer, with ways to read its HTML."""

    def __init__(self, response):
        self.status, self.html = response.status_code, response.text
        self.text = " ".join(html.unescape(re.sub(r"<[^>]*>", " ", self.html)).split())
        self.is_finished = 'data-refresh="1"' not in self.html

    def link(self, label):
        links = re.findall(r'<a [^>]*href="([^"]*)"[^>]*>(.*?)</a>', self.html, re.DOTALL)
        return next(html.unescape(url) for url, text in links if re.sub(r"<[^>]*>", "", text) == label)

    def form(self):
        """The address and the hidden fields of the last form."""
        action, fields = re.findall(r'<form [^>]*action="([^"]*)"(.*?)</form>', self.html, re.DOTALL)[-1]
        return html.unescape(action), dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', fields))


class Visitor:
    """Uses a dashboard in this process, with its token."""

    def __init__(self, app, **options):
        self.dashboard = create_app(app, token=TOKEN, **options)
        self.client = self.dashboard.test_client()

    def peek(self, url):
        return Page(self.client.get(url, headers=BEARER))

    def get(self, url, status=200):
        """The page, once it no longer waits for the store."""
        page = wait_until(lambda: (page := self.peek(url)).is_finished and page)
        assert page.status == status, page.text
        return page

    def post(self, url, fields=None, status=200):
        page = Page(self.client.post(url, data=fields, headers=BEARER))
        assert page.status == status, page.text
        return page

    def confirm(self, page, **more_fields):
        """Press a confirmation's button, and wait for the end."""
        action, fields = page.form()
        self.post(action, fields | more_fields)
        return self.get(f"/changes/{fields['id']}")


@pytest.fixture
def visit(monkeypatch):
    """On a busy machine a page would show its previous reading. These pages wait for a fresh one."""
    monkeypatch.setattr("celery_hermes.web.dashboard._PATIENCE_SECONDS", 20)
    monkeypatch.setattr("celery_hermes.web.readings._REST_FACTOR", 0)
    return Visitor
