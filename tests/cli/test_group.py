import pytest
from celery import Celery, signals
from click import Option

from celery_hermes.cli import hermes
from celery_hermes.operations.text import parse_duration, printable, span


def test_other_celery_commands_load_none_of_it(project):
    code = "import sys, celery.bin.celery; print(*sys.modules)"
    modules = project.python("-c", code).stdout.split()
    assert [name for name in modules if name.startswith(("celery_hermes.cli", "rich"))] == [
        "celery_hermes.cli"
    ]


@pytest.mark.smoke
def test_the_celery_command_needs_only_a_url(project, disk):
    disk.put()
    result = project.celery("-b", disk.url, "hermes", "list", "--type", "job")
    assert (result.returncode, result.stderr, len(result.stdout.splitlines())) == (0, "", 2)


def test_every_command_has_help_without_a_broker(cli):
    app = Celery(set_as_current=False)
    overview = cli(app, "--help").out
    for name in hermes.list_commands(None):
        assert f"\n  {name} " in overview
        assert "Options:" in cli(app, name, "--help").out


@pytest.mark.parametrize(
    ("args", "status", "said"),
    [
        (["statuss"], 2, "Did you mean 'status'?"),
        (["status", "-A", "app"], 2, "-A goes first"),
        (["status", "--queue", "norml"], 1, "Did you mean 'normal'?"),
        (["status", "--prometheus", "--json"], 2, "--prometheus"),
        (["status", "--watch", "--interval", "0"], 2, "--interval"),
        (["list", "--state", "dead"], 2, "'dead' is not one of"),
        (["list", "--where", "user"], 2, "FIELD=VALUE"),
        (["list", "--older-than", "3 days"], 2, "length of time"),
        (["cancel", "--reason", "", "--yes"], 2, "some text"),
        (["stats", "--since", "8d"], 2, "kept for a week"),
        (["list", "--limit", "0"], 2, "--limit"),
        (["cancel", "--state", "in_flight"], 2, "'in_flight' is not one of"),
        (["cancel", "some-id"], 2, "Give it with --id"),
        (["cancel", "--queue", "", "--yes"], 1, "no queue ''"),
        (["emit", "job", "{a:", "1}"], 2, "in quotes"),
        (["emit"], 2, "Give either a type"),
        (["emit", "job", "{bad"], 2, "Bad payload"),
        (["emit", "job", "7"], 1, "must be a dict"),
        (["emit", "job", "--priority", "5"], 1, "Unknown priority 5. The priorities option has 110 (high)"),
        (["emit", "job", "--eta", "noon"], 2, "2030-01-31"),
        (["emit", "job", "--eta", "1", "--countdown", "1"], 2, "not both"),
        (["emit", "--file", "/no/such/file"], 2, "No such file"),
        (["move"], 2, "Say where to"),
        (["move", "--to-url", "redis://user:secret@127.0.0.1"], 1, "not a kombu-hermes URL"),
        (["pause"], 2, "--all"),
        (["pause", "norml"], 1, "Did you mean 'normal'?"),
        (["resume", "norml"], 1, "Did you mean 'normal'?"),
        (["doctor", "--user", "no-such-user"], 2, "no unix user"),
    ],
)
def test_a_mistake_gets_one_line(disk, args, status, said):
    result = disk.run(*args, status=status)
    [line] = result.err.splitlines()
    assert said in line
    assert "secret" not in line
    assert result.out == ""


def test_a_missing_broker_or_directory_is_named_and_not_made(cli, disk_url, directory):
    assert "Name the broker first" in cli(Celery(set_as_current=False), "status", status=1).err
    assert f"{directory} does not exist" in cli(disk_url, "status", status=1).err
    assert not directory.exists()


def test_queues_may_be_listed_with_commas_as_for_a_worker(disk):
    assert [row["queue"] for row in disk.run("status", "-Q", "normal,high", "--json").json] == [
        "normal",
        "high",
    ]


def test_status_says_when_it_has_had_to_guess_phps_queues(cli, disk, disk_url):
    assert "?priorities=" in cli(disk_url, "status").err
    assert disk.run("status").err == ""


def test_an_unknown_option_is_one_line_of_warning(cli, disk):
    assert cli(disk.url + "&fsink=1", "status").err == (
        "Warning: Unknown transport option 'fsink' is ignored. Did you mean 'fsync'?\n"
    )


def test_an_apps_options_and_preload_options_are_used(cli, disk, disk_url, monkeypatch, request):
    from celery.bin.celery import celery

    for command in celery.commands.values():  # Celery adds preload options to these for good.
        monkeypatch.setattr(command, "params", list(command.params))
        monkeypatch.setattr(command, "callback", command.callback)
    app = Celery(broker=disk_url, set_as_current=False)
    app.user_options["preload"].add(Option(["--tier"]))

    def configure(options, **kwargs):
        app.conf.broker_transport_options = {"priorities": {7: options["tier"]}}

    signals.user_preload_options.connect(configure)
    request.addfinalizer(lambda: signals.user_preload_options.disconnect(configure))
    [row] = cli(app, "--tier", "gold", "status", "--json").json
    assert (row["queue"], row["priority"]) == ("gold", 7)


def test_message_text_cannot_reach_the_terminal(disk):
    nasty = "a\x1b[2J\x9b\x07\x7f\u202e\r[/bold]:smile:"
    disk.put(nasty, nasty, nasty, {nasty: nasty}, failure=nasty)
    disk.put_bytes(nasty.encode(), nasty)
    for args in (
        ["status"],
        ["status", "--prometheus"],
        ["types"],
        ["failures"],
        ["list"],
        ["show"],
        ["show", "--json"],
        ["doctor"],
        ["pause", "--all"],
        ["move", "--to-queue", "normal", "--dry-run"],
        ["cancel", "--yes"],
    ):
        result = disk.run(*args)
        assert (result.out + result.err).replace("\n", "").isprintable(), args
        assert "[2J" in result.out + result.err
        assert "[/bold]:smile:" in result.out + result.err


def test_lengths_of_time_are_read_and_written():
    assert [parse_duration(text) for text in ("90", "0.5", "15m", "1h 30m", "2w")] == [
        90,
        0.5,
        900,
        5400,
        1209600,
    ]
    assert [span(n) for n in (-1, 59, 60, 3725, 4e7, 1e300)] == [
        "0s",
        "59s",
        "1m",
        "1h 2m",
        "1y 97d",
        "over 999y",
    ]
    assert printable("späť\n", 10) == "späť\\n"


@pytest.mark.parametrize("text", ["", "-1", "nan", "1h30", "m", "1x", "9" * 400])
def test_a_bad_length_of_time_is_refused(text):
    with pytest.raises(ValueError, match="length of time"):
        parse_duration(text)
