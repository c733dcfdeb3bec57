import pytest

TYPED = "Hermes(Celery()).handler('job', payload=make_dataclass('Job', []))(print)"


@pytest.mark.parametrize(
    ("module", "extra", "use"),
    [
        ("confluent_kafka", "kafka", "Emitter('hermes-kafka://127.0.0.1:1')"),
        ("sqlalchemy", "sql", "Emitter('laravel-sql+sqlite:///app.sqlite')"),
        ("pydantic", "pydantic", TYPED),
    ],
    ids=["kafka", "sql", "pydantic"],
)
def test_a_missing_extra_names_its_install_command(project, module, extra, use):
    script = f"""
import sys
sys.modules[{module!r}] = None
from dataclasses import make_dataclass
from celery import Celery
from celery_hermes import Hermes
from kombu_hermes import Emitter
{use}
"""
    assert f"pip install 'kombu-hermes[{extra}]'" in project.python("-c", script).stderr
