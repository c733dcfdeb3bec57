"""``celery hermes web``, and what it is given."""

import http.client
import re
import sys

from kombu_hermes.stores.base import PAUSED
from tests.web.conftest import BEARER, TOKEN


def test_it_takes_its_token_from_the_environment_and_obeys_its_flags(project, disk):
    command = (sys.executable, "-m", "celery", "-b", disk.url, "hermes", "web")
    flags = ("--host", "127.0.0.1", "--port", 0, "--read-only", "--allow-host", "ops.example")
    server = project.start(*command, *flags, env={"HERMES_WEB_TOKEN": TOKEN})
    port = server.wait_for(lambda: re.search(r"http://127\.0\.0\.1:(\d+)/\n", server.log))[1]

    def status(method, url, headers):
        connection = http.client.HTTPConnection("127.0.0.1", int(port))
        project.callback(connection.close)
        connection.request(method, url, headers=headers)
        return connection.getresponse().status

    assert status("GET", "/metrics", {}) == 401
    assert status("GET", "/metrics", BEARER | {"Host": "ops.example"}) == 200
    assert status("POST", "/queues/pause?queue=normal", BEARER) == 403
    assert disk.store.records.all(PAUSED) == {}
    assert server.stop() == 0 and TOKEN not in server.log


def test_it_listens_on_loopback_at_5556_unless_told_otherwise(disk):
    printed = " ".join(disk.run("web", "--help").out.split())
    assert "[default: 127.0.0.1]" in printed and "[default: 5556;" in printed


def test_a_missing_extra_names_its_install_command(disk, monkeypatch):
    monkeypatch.setitem(sys.modules, "waitress", None)
    assert "pip install 'kombu-hermes[web]'" in disk.run("web", "--port=0", status=1).err
