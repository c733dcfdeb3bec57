"""A master, its replica and one Sentinel."""

from tests.store_fixtures.redis import SERVER, RedisServer
from tests.support.waiting import wait_until


class SentinelServer(RedisServer):
    """Its settings are lines of sentinel.conf."""

    def command(self):
        path = self.directory / "sentinel.conf"
        lines = [f"port {self.port}", "bind 127.0.0.1", f"dir {self.directory}", *self._settings]
        path.write_text("\n".join(lines) + "\n")
        return (SERVER, path, "--sentinel")


def start_trio(start_redis):
    master = start_redis("--repl-diskless-sync-delay", 0)
    replica = start_redis("--replicaof", "127.0.0.1", master.port)
    with master.client() as client:
        wait_until(lambda: client.info("replication").get("slave0", {}).get("state") == "online")
    sentinel = start_redis(
        f"sentinel monitor jobs 127.0.0.1 {master.port} 1",
        "sentinel down-after-milliseconds jobs 500",
        "sentinel failover-timeout jobs 2000",
        kind=SentinelServer,
    )
    with sentinel.client() as client:
        wait_until(
            lambda: [each for each in client.sentinel_slaves("jobs") if each["master-link-status"] == "ok"]
        )
    return master, replica, sentinel
