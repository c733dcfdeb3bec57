"""The demo, and the manual's recipe for Django."""

import json
import re
import sys
import urllib.request

import pytest

from tests.manual.pages import ROOT, snippet


def test_the_recipe_lets_in_djangos_staff_alone(project, disk_url, directory):
    directory.mkdir()
    project.write_app("", disk_url)
    (project.path / "wsgi.py").write_text(snippet("docs/dashboard.rst", "django"))
    script = """
from django.conf import settings

settings.configure(
    SECRET_KEY="for the test",
    INSTALLED_APPS=[f"django.contrib.{name}" for name in ("auth", "contenttypes", "sessions")],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "site.db"}},
)
from wsgi import application
import django.test, werkzeug.test
from django.contrib.auth.models import User
from django.core.management import call_command

call_command("migrate", verbosity=0)
for name in ("ada", "bob", None):
    browser = werkzeug.test.Client(application)
    if name:
        (site := django.test.Client()).force_login(User.objects.create(username=name, is_staff=name == "ada"))
        browser.set_cookie("sessionid", site.cookies["sessionid"].value, domain="shop.example")
    origin, pause = "http://shop.example", "/queues/queues/pause?queue=celery"
    print(browser.post(pause, base_url=origin, headers={"Origin": origin}).status_code)
"""
    done = project.python("-c", script)
    assert done.stdout.split() == ["303", "403", "403"], done.stderr
    assert "Dashboard: ada at" in done.stderr


@pytest.mark.long
def test_the_demo_opens_a_dashboard_with_failures_and_cleans_up(project):
    scratch = project.path / "scratch"
    scratch.mkdir()
    script = ROOT / "examples" / "dashboard" / "run.py"
    demo = project.start(sys.executable, script, env={"BROWSER": "true", "TMPDIR": str(scratch)})
    project.callback(demo.stop)
    address, token = demo.wait_for(lambda: re.search(r"(http://\S+)/\?token=(\S+)", demo.log)).groups()

    def read(path):
        request = urllib.request.Request(address + path, headers={"Authorization": f"Bearer {token}"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return response.read().decode()

    demo.wait_for(lambda: "Unknown format" in read("/failures") and "beta@demo" in read("/workers"))
    assert "problem" not in {each["level"] for each in json.loads(read("/health"))}
    assert demo.stop() == 0
    assert list(scratch.iterdir()) == []
