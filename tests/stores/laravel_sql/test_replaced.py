from pathlib import Path

from tests.features.tasks import TASKS


def test_a_worker_follows_a_sqlite_file_that_is_swapped_for_a_copy(project, laravel_sql_site):
    site, path = laravel_sql_site, Path(laravel_sql_site.database_url.removeprefix("sqlite:///"))
    project.write_app(TASKS, site.url)
    app = project.client()
    worker = project.worker()
    app.send_task("record", ["before"])
    worker.wait_for_log("succeeded")
    site.sql(f"VACUUM INTO '{path}.copy'")
    for suffix in ("-wal", "-shm"):
        Path(f"{path}{suffix}").unlink(missing_ok=True)

    Path(f"{path}.copy").rename(path)

    assert project.python("-c", "import app; app.record.delay('new producer')").stderr == ""
    app.send_task("record", ["old producer"])
    project.wait_until(lambda: {"new producer", "old producer"} <= set(project.notes()))
