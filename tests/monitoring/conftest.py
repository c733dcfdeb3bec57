from tests.cli.conftest import cli, disk, queues_at  # noqa: F401
