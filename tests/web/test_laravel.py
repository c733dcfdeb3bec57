"""What the commands and the pages show of Laravel's own."""

import pytest
from celery import Celery

from kombu_hermes.stores.values import Item
from tests.formats.test_laravel_recent import RECENT


def test_both_show_a_jobs_context(cli, visit, laravel_sql_url, open_broker):
    open_broker(laravel_sql_url).store.put("default", Item(RECENT["context-13"], 0))
    [job] = cli(laravel_sql_url, "list", "--json").json
    assert '"tenant": "acme"' in cli(laravel_sql_url, "show", job["id"]).out.partition("Context")[2]
    assert '"tenant": "acme"' in cli(laravel_sql_url, "show", job["id"], "--json").out

    visitor = visit(Celery(broker=laravel_sql_url, set_as_current=False))
    page = visitor.get(visitor.get("/messages").link(job["type"]))
    assert "acme" in page.text.rpartition("Context")[2]


@pytest.mark.parametrize("queue", ["database", "redis"])
def test_both_show_and_replay_the_rows_of_failed_jobs(request, cli, visit, laravel_sql_site, queue):
    site, url = laravel_sql_site, laravel_sql_site.url
    if queue == "redis":
        url = f"{request.getfixturevalue('laravel_url')}&database_url={site.database_url}"
        port = request.getfixturevalue("redis_server").port
        site.variables |= {"QUEUE_CONNECTION": "redis", "REDIS_PORT": str(port)}
    site.run("Work::dispatch('throw');")
    site.work()
    [group] = cli(url, "failures", "--json").json
    assert (group["type"], group["error"], group["count"]) == (r"App\Jobs\Work", "RuntimeException", 1)

    visitor = visit(Celery(broker=url, set_as_current=False))
    failures = visitor.get("/failures")
    assert "Thrown on purpose" in failures.text
    visitor.confirm(visitor.get(failures.link("Replay all")))

    assert site.count("failed_jobs") == 0
    assert site.work() == [["throw", None, None, 1]]
