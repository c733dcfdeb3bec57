import contextlib
from types import SimpleNamespace

import pytest

from tests.features.tasks import TASKS
from tests.store_fixtures.redis import RedisServer
from tests.support.project import Project


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(name, marks=pytest.mark.xdist_group(f"features-{name}")) for name in ("disk", "redis")
    ],
)
def site(request, tmp_path_factory):
    """One prefork worker for a whole module. Its Redis is its own, since other tests empty the shared one."""
    home = tmp_path_factory.mktemp("site")
    url = results = f"hermes://{home}/hermes"
    with contextlib.ExitStack() as stack:
        if request.param == "redis":
            url = stack.enter_context(RedisServer(home / "redis")).url()
        project = stack.enter_context(Project(home / "project"))
        project.write_app(
            TASKS,
            url,
            result_backend=results,
            accept_content=["json", "pickle", "msgpack"],
            task_routes={"route": {"queue": "routed"}},
        )
        worker = project.worker("-E", "-Q", "celery,routed", pool="prefork")
        yield SimpleNamespace(url=url, project=project, worker=worker, app=project.client())


@pytest.fixture
def app(site):
    site.app.set_current()  # Celery's canvas looks there for some of its parts.
    return site.app


@pytest.fixture
def write_app(project, url, disk_url):
    """Write the app for a test that starts its own workers, and return a client."""

    def write(source="", **conf):
        project.write_app(TASKS + source, url, **{"result_backend": disk_url, **conf})
        return project.client()

    return write
