import errno
import os
import pwd
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import inotify_simple
import pytest

from kombu_hermes.stores.filesystem.checks import machine as disk_checks
from tests.store_fixtures import each_backend
from tests.store_fixtures.redis import RedisServer
from tests.support.processes import require

GIB = 2**30


def findings(result, check):
    """What one check said, as text that starts with the level."""
    return [f"{row['level']}: {row['detail']} {row['fix']}" for row in result.json if row["check"] == check]


def said(queues, check, *args, status=0):
    [finding] = findings(queues.run("doctor", "--json", *args, status=status), check)
    return finding


@each_backend()
def test_a_healthy_store_has_no_problems(queues):
    queues.put()
    assert queues.run("doctor").out.splitlines()[-1].startswith("0 problems")


def test_a_missing_directory_is_a_problem_and_is_not_made(cli, disk_url, directory):
    assert "mkdir -p" in findings(cli(disk_url, "doctor", "--json", status=1), "directory")[0]
    assert not directory.exists()


@pytest.fixture
def open_place(queues_at):
    """pytest's own temporary directories are closed to other users."""
    with tempfile.TemporaryDirectory(dir="/tmp") as path:
        queues = queues_at(f"hermes://{path}")
        queues.put()
        subprocess.run(["chmod", "-R", "a+rwX", path], check=True)
        yield Path(path), queues


def test_a_second_user_is_checked_against_every_directory_and_file(open_place):
    root, queues = open_place
    assert said(queues, "permissions", "--user", "nobody").startswith("ok")
    [message] = (root / "normal/new").iterdir()
    for path, mode, obstacle in [
        (message, 0o600, "cannot read"),
        (root / "normal/new", 0o1777, "sticky"),
        (root / "normal", 0o755, f"cannot write in {root}/normal (owner"),
    ]:
        path.chmod(mode)
        finding = said(queues, "permissions", "--user", "nobody", status=1)
        assert obstacle in finding
        assert f"chgrp -R GROUP {root}" in finding


def test_two_users_are_warned_of_a_sticky_root_since_new_files_do_not_follow_it(open_place, queues_at):
    root, queues = open_place
    root.chmod(0o1777)
    assert "follows the umask" in said(queues, "permissions", "--user", "nobody")
    with_modes = queues_at(f"hermes://{root}?dir_mode=777&file_mode=666")
    assert said(with_modes, "permissions", "--user", "nobody").startswith("ok")


def test_a_closed_directory_above_is_named(disk, tmp_path):
    tmp_path.chmod(0o700)
    assert "nobody cannot pass through" in said(disk, "permissions", "--user", "nobody", status=1)


def test_the_owner_of_a_file_is_checked_without_being_named(open_place, monkeypatch):
    from kombu_hermes.stores.filesystem.checks import permissions

    root, queues = open_place
    (root / "normal/processing").chmod(0o755)
    walk = permissions._walk

    def walk_with_a_strangers_file(*args):
        yield from walk(*args)
        yield (
            root / "theirs",
            os.stat_result((0o100644, 0, 0, 1, pwd.getpwnam("nobody").pw_uid, 0, 0, 0, 0, 0)),
        )

    monkeypatch.setattr(permissions, "_walk", walk_with_a_strangers_file)
    assert "nobody cannot write in" in said(queues, "permissions", status=1)


@pytest.mark.parametrize(("kind", "level"), [("nfs4", "problem"), ("tmpfs", "warning"), ("xfs", "ok")])
def test_the_nearest_mount_decides(queues_at, tmp_path, monkeypatch, kind, level):
    queues = queues_at(f"hermes://{tmp_path}/a b/hermes")
    mounts = f"a / cifs rw 0 0\nb {tmp_path}/a\\040b {kind} rw 0 0\nc {tmp_path}/a\\040b/herm nfs rw 0 0\n"
    (tmp_path / "mounts").write_text(mounts)
    monkeypatch.setattr(disk_checks, "MOUNTS", tmp_path / "mounts")
    assert said(queues, "filesystem", status=int(level == "problem")).startswith(level)


@pytest.mark.parametrize(
    ("free", "inodes", "start"),
    [
        (GIB // 100, 10**6, "problem: Only 10 MiB"),
        (GIB, 5000, "warning: Only 5,000 inodes"),
        (GIB, 10**6, "ok"),
    ],
)
def test_low_space_and_inodes(disk, monkeypatch, free, inodes, start):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: (100 * GIB, 0, free))
    monkeypatch.setattr(os, "statvfs", lambda path: SimpleNamespace(f_files=10**7, f_favail=inodes))
    assert said(disk, "disk space", status=int("problem" in start)).startswith(start)


def test_inotify_limits_that_are_low_or_used_up(disk, tmp_path, monkeypatch):
    def exhausted():
        raise OSError(errno.EMFILE, "Too many open files")

    for name, limit in {
        "max_user_instances": 128,
        "max_user_watches": 100,
        "max_queued_events": 16384,
    }.items():
        (tmp_path / name).write_text(f"{limit}\n")
    monkeypatch.setattr(disk_checks, "INOTIFY_LIMITS", tmp_path)
    monkeypatch.setattr(inotify_simple, "INotify", exhausted)
    used_up, low = findings(disk.run("doctor", "--json", "--strict", status=1), "inotify")
    assert used_up.endswith("sysctl -w fs.inotify.max_user_instances=256")
    assert low.endswith("sysctl -w fs.inotify.max_user_watches=8192")


def test_a_key_of_the_wrong_type_gets_its_likely_cause(redis, redis_client):
    redis_client.rpush("high", "x")
    redis_client.zadd("normal", {"x": 0})
    high, normal = findings(redis.run("doctor", "--json", status=1), "key types")
    assert "kombu's own redis://" in high
    assert "layout=zset" in normal


def test_messages_under_another_prefix_or_name_are_found(cli, redis, redis_client):
    body = redis.put()
    redis_client.sadd("shop:normal", body)
    redis_client.sadd("abnormal", "no message")
    assert said(redis, "key prefix").endswith("set global_keyprefix=shop:")
    redis_client.delete("normal")
    redis_client.zadd("shop:hermes_tasks", {body: 0})
    [finding] = findings(cli(redis.url + "&global_keyprefix=shop:", "doctor", "--json"), "key prefix")
    assert "add hermes_tasks to the option priorities" in finding
    assert "layout=zset" in finding


def test_our_own_keys_and_a_caches_are_not_taken_for_strays(redis, redis_client):
    redis.one_in_each_state()
    redis.put(queue="high", delay=60)
    redis.put(queue="celery")
    redis_client.sadd("tags", 's:5:"hello";', '{"id": 7}')
    assert said(redis, "key prefix").startswith("ok")


@pytest.mark.parametrize(
    ("ours", "theirs", "end"),
    [
        ("", "laravel_database_", "set global_keyprefix=laravel_database_"),
        ("laravel_database_", "laravel-database-", "set global_keyprefix=laravel-database-"),
        ("shop_", "shop_database_", "set global_keyprefix=shop_database_"),
        ("laravel_database_", "", "remove the option global_keyprefix."),
        ("shop_", "shop_", "ok:  "),
    ],
)
def test_a_wrong_laravel_prefix_is_found_whatever_the_queue(
    queues_at, redis_server, redis_client, ours, theirs, end
):
    url = redis_server.url("laravel-redis") + "?global_keyprefix="
    producer = queues_at(url + theirs)
    producer.put(queue="emails")
    producer.put(queue="exports", delay=60)
    assert said(queues_at(url + ours), "key prefix").endswith(end)


@pytest.mark.parametrize(
    ("option", "value", "name"),
    [
        ("OPT_SERIALIZER", "SERIALIZER_PHP", "serialize()"),
        ("OPT_SERIALIZER", "SERIALIZER_IGBINARY", "igbinary"),
        ("OPT_SERIALIZER", "SERIALIZER_JSON", "a JSON string"),
        ("OPT_COMPRESSION", "COMPRESSION_ZSTD", "Zstandard"),
        ("OPT_COMPRESSION", "COMPRESSION_LZF", "LZF or LZ4"),
        ("OPT_COMPRESSION", "COMPRESSION_LZ4", "LZF or LZ4"),
    ],
)
def test_bodies_that_real_phpredis_wrapped(redis, redis_server, option, value, name):
    require("php")
    script = f"""
        $redis = new Redis();
        $redis->connect("127.0.0.1", {redis_server.port});
        $redis->setOption(Redis::{option}, Redis::{value});
        $message = ["id" => "1", "type" => "job", "created" => 1, "payload" => [str_repeat("hunter2", 20)]];
        $redis->sAdd("normal", json_encode(["message" => $message]));
    """
    subprocess.run(["php", "-r", script], check=True)
    finding = said(redis, "bodies", status=1)
    assert name in finding
    assert "hunter2" not in finding


def test_eviction_a_forbidden_command_and_a_dead_server(queues_at, tmp_path):
    with RedisServer(
        tmp_path / "redis", "--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru"
    ) as server:
        queues = queues_at(server.url())
        assert "noeviction" in said(queues, "eviction", status=1)
        assert "appendonly" in said(queues, "persistence", status=1)
        with server.client() as client:
            client.execute_command("ACL", "SETUSER", "default", "-info")
        assert said(queues, "eviction").startswith("skipped")
    assert "Cannot reach Redis" in said(queues, "connection", status=1)
    assert len(queues.run("status", status=1).err.splitlines()) == 1


def test_what_needs_a_person_is_pointed_out(redis, redis_client):
    redis.put(failure="why")
    redis.run("pause", "high")
    redis_client.zadd("hermes_schedule", {redis.put(delay=60): time.time() - 86400})
    paused, failed, stranded = findings(redis.run("doctor", "--json"), "backlog")
    assert "hermes resume high" in paused
    assert "1 failed message" in failed
    assert "fell due 1d ago" in stranded


def test_queues_and_types_that_this_app_leaves_alone(cli, disk):
    from celery_hermes import Hermes

    def examine(check, **options):
        app = disk.app()
        if options:
            Hermes(app, **options)
        return findings(cli(app, "doctor", "--json"), check)

    for queue in ("normal", "celery", "php"):
        disk.put(queue=queue, type="celery.ping" if queue == "php" else "celery.chord")
    assert said(disk, "consumers").startswith("skipped: Give -A")
    shared, private = examine("consumers")
    assert "normal holds 1 message" in shared
    assert "add Hermes(app)" in shared
    assert "-Q php" in private
    assert examine("consumers", forward_to="php") == ["ok:  "]

    disk.put(type="stranger")
    assert "will fail: stranger" in examine("handlers", forward_to=None)[0]
    assert examine("handlers", forward_to="php") == ["ok:  "]
