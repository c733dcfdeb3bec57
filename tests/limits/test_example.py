"""The example in the manual."""

import re

from tests.manual.pages import snippet

SEND = """
from app import rebuild, sync
for page in range(3):
    sync.delay("acme", page)
print(len({rebuild.delay("stock").id for _ in range(3)}))
"""


def test_the_example_runs_as_the_page_says(project):
    (project.path / "app.py").write_text(snippet("docs/limits.rst", "limits-app"))
    assert project.python("-c", SEND).stdout == "1\n"

    worker = project.worker("--beat", pool="prefork")

    worker.wait_for_log("end acme 2")
    worker.wait_for_log("rebuilt sales")
    steps = re.findall(r"(start|end) acme (\d)", worker.log)
    assert steps == [(step, page) for page in "012" for step in ("start", "end")]
    assert worker.log.count("rebuilt stock") == 1
