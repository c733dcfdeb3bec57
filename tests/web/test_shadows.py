"""The commands and the pages keep shadows apart from real work."""

from celery_hermes import Hermes
from celery_hermes.shadow import SHADOW_QUEUE, WITHHELD_QUEUE
from tests.store_fixtures import each_backend

APP = """
from celery_hermes import Hermes

hermes = Hermes(app, forward_to="php")

@hermes.handler("trial", shadow=True)
def trial(message):
    hermes.emit("receipt", {"order": message.payload["order"]})
    1 / message.payload["order"]
"""


@each_backend(only={"disk", "redis"})
def test_a_real_shadows_counts_failures_and_withheld_sends_stand_apart(queues, project, visit):
    project.write_app(APP, queues.url)
    queues.put("real", failure="KeyError: 1")
    for order in (0, 1):
        queues.put(type="trial", payload={"order": order})
    worker = project.worker(pool="threads")
    project.wait_until(
        lambda: queues.counts_of(WITHHELD_QUEUE)[3] == 2 and queues.counts_of(SHADOW_QUEUE) == (0, 0, 0, 1)
    )
    worker.stop()
    app = queues.app()
    Hermes(app, forward_to="php").handler("trial", shadow=True)(lambda message: None)
    visitor = visit(app)

    overview = visitor.get("/")
    assert "1 message has failed" in overview.text and "Failed 1 kept" in overview.text
    assert (
        "Done in the last hour 1 Dropped in the last hour 0 Failed copies 1 Withheld sends 2" in overview.text
    )
    assert "trial PHP, shadowed" in visitor.get("/types").text

    failures = visitor.get("/failures")
    assert "ZeroDivisionError" not in failures.text and "receipt" not in failures.text
    group = visitor.get(visitor.get(failures.link("See the shadows' failures")).link("trial"))
    assert "ZeroDivisionError" in group.text and "PHP got the real messages" in group.text
    withheld = visitor.get(visitor.get(f"/messages?queue={WITHHELD_QUEUE}").link("receipt"))
    assert "receipt withheld" in withheld.text and "Replay" not in withheld.text
    visitor.confirm(visitor.get(failures.link("Discard all")))
    assert [queues.counts_of(queue)[3] for queue in ("normal", SHADOW_QUEUE, WITHHELD_QUEUE)] == [0, 1, 2]


def test_commands_take_the_shadows_queues_only_when_they_are_named(disk):
    disk.put("real", failure="KeyError: 1")
    disk.put("copy", SHADOW_QUEUE, failure="KeyError: 1")
    disk.put("waiting copy", SHADOW_QUEUE, age=3600)
    disk.put("send", WITHHELD_QUEUE, failure="Withheld")
    failures = disk.run("failures", "--json")
    assert [row["count"] for row in failures.json] == [1] and "failed on 1 message" in failures.err
    assert [row["count"] for row in disk.run("types", "--json").json] == [1]
    assert len(disk.run("list", "--json").json) == 4
    rows = disk.run("status", "--json").json
    assert [row["queue"] for row in rows if row["is_shadow"]] == [SHADOW_QUEUE, WITHHELD_QUEUE]
    assert "shadow" not in disk.run("health", "--max-wait=0", status=1).out + disk.run("doctor").out

    assert disk.run("replay", "--yes", "--json").json["done"] == 1
    assert disk.run("move", "--to-queue=high", "--yes", "--json").json["done"] == 1
    assert disk.run("replay", "-Q", SHADOW_QUEUE, "--yes", "--json").json["done"] == 1
    assert "Nothing runs it" in disk.run("replay", "-Q", WITHHELD_QUEUE, "--yes", status=2).err


@each_backend()
def test_the_overview_counts_them_on_every_transport(queues, visit):
    for queue in (SHADOW_QUEUE, WITHHELD_QUEUE):
        queues.store.declare(queue)
        queues.put(queue=queue, failure="It broke")
    app = queues.app()
    Hermes(app, forward_to="normal").handler("trial", shadow=True)(lambda message: None)
    text = visit(app).get("/").text
    assert "Failed copies 1 Withheld sends 1" in text and "Failed 0" in text
