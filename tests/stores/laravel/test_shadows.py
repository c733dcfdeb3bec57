"""A shadow's copy has the job's class and id, but nothing of Laravel's may take it for the job."""

from celery_hermes.shadow import SHADOW_QUEUE, WITHHELD_QUEUE
from tests.stores.laravel.test_horizon import PREFIX, Dashboard

APP = r"""
from celery_hermes import Hermes
hermes = Hermes(app, forward_to="php")

@hermes.handler(r"App\Jobs\Nightly", shadow=True)
def nightly(message):
    note(message.id)
    hermes.emit(r"App\Jobs\Work")

@hermes.handler(r"App\Jobs\Work", shadow=True)
def work(message):
    note(message.id)
    raise KeyError("k")
"""


def test_copies_touch_no_lock_no_row_of_failed_jobs_and_nothing_in_horizon(
    project, laravel, laravel_url, laravel_sql_site, redis_client, open_broker
):
    url = f"{laravel_url}&horizon_prefix={PREFIX}&database_url={laravel_sql_site.database_url}"
    store, horizon = open_broker(url).store, Dashboard(redis_client)
    project.write_app(APP, url)
    laravel.run("Nightly::dispatch(); dispatch((new Work)->with(['tries' => 3, 'backoff' => 0]));")
    worker = project.worker()
    ids = project.wait_for_notes(2)
    assert worker.stop() == 0

    assert (store.counts(SHADOW_QUEUE).failed, store.counts(WITHHELD_QUEUE).failed) == (1, 1)
    assert laravel_sql_site.count("failed_jobs") == 0
    assert {horizon.hash(each).get("status", "pending") for each in ids} == {"pending"}
    assert horizon.members("failed_jobs") == []
    laravel.run("Nightly::dispatch();")  # PHP has yet to run the first, so its lock holds this one back.
    assert (store.counts("default").ready, store.counts("php").ready) == (0, 2)
