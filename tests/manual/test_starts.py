"""The two ten-minute starts, command by command."""

from tests.manual.pages import play, snippet


def test_the_start_with_no_broker(project, open_broker):
    page = "docs/start.rst"
    (project.path / "app.py").write_text(snippet(page, "start-app"))
    store = open_broker(f"hermes://{project.path}/queues").store
    worker = project.worker(pool="prefork")

    play(project, page, "start-run")
    play(project, page, "start-delay")
    play(project, page, "start-fail", lambda: worker.wait_for(lambda: store.counts("celery").failed))
    play(project, page, "start-replay")

    worker.wait_for_log("s: 3\n")


def test_the_start_beside_php(project, open_broker):
    page = "docs/start-php.rst"
    (project.path / "app.py").write_text(snippet(page, "start-php-app"))
    store = open_broker(f"hermes://{project.path}/queues").store

    play(project, page, "start-php-emit")
    play(project, page, "start-php-types")
    worker = project.worker()
    worker.wait_for(lambda: store.counts("shop_php").ready == 2)

    assert "Exporting report 7" in worker.log
    play(project, page, "start-php-forwarded")
