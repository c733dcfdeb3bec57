"""RabbitMQ, started once: Debian's, or HERMES_TEST_RABBITMQ_SERVER. Each test gets its own virtual host."""

import base64
import contextlib
import http.client
import json
import os
import signal
import subprocess
import uuid
from pathlib import Path
from urllib.parse import quote

import amqp
import pytest

from tests.store_fixtures import Backend
from tests.support.processes import Process, free_port, is_listening, require
from tests.support.waiting import wait_until

_LACKS = frozenset({"lanes", "strict", "records", "browser", "leases", "exact", "signal"})
BACKENDS = [
    Backend("amqp", lacks=_LACKS, group="rabbitmq"),
    Backend("rabbitrun", lacks=_LACKS | {"hermes", "handlers"}, group="rabbitmq"),
]

#: Debian's rabbitmq-server on the PATH switches to the system's user and files.
SERVER = os.environ.get("HERMES_TEST_RABBITMQ_SERVER", "/usr/lib/rabbitmq/bin/rabbitmq-server")
STAND_IN = Path(__file__).parent.parent / "php" / "amqp.php"
CONFIGURATION = """\
listeners.tcp.default = 127.0.0.1:{port}
listeners.ssl.default = 127.0.0.1:{tls_port}
ssl_options.certfile = {certificate}
ssl_options.keyfile = {key}
management.tcp.ip = 127.0.0.1
management.tcp.port = {http_port}
management_agent.disable_metrics_collector = true
max_message_size = 4194304
log.console = true
log.file = false
"""
#: The defaults of RabbitMQ 4.3, which releases before 3.13 ignore, and a quick second try for dead letters.
ADVANCED = """\
[{rabbit, [
    {permit_deprecated_features, #{transient_nonexcl_queues => false, global_qos => false}},
    {dead_letter_worker_publisher_confirm_timeout, 500}
]}].
"""


class RabbitServer(contextlib.ExitStack):
    def start(self, path):
        self.port, self.tls_port, self.http_port, epmd_port, node_port = (free_port() for _ in range(5))
        self.certificate, self.key = path / "certificate.pem", path / "key.pem"
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
        names = ["-addext", "subjectAltName=DNS:localhost"]
        files = ["-out", self.certificate, "-keyout", self.key]
        subprocess.run([*request.split(), *names, *files], check=True, capture_output=True)
        (path / "rabbitmq.conf").write_text(CONFIGURATION.format_map(vars(self)))
        (path / "advanced.config").write_text(ADVANCED)
        (path / "plugins").write_text("[rabbitmq_management].")
        environment = {
            "HOME": str(path),
            "PATH": os.pathsep.join([os.path.dirname(SERVER), os.environ["PATH"]]),  # For its own Erlang.
            "ERL_EPMD_PORT": str(epmd_port),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_CRASH_DUMP_SECONDS": "0",
            "ERL_AFLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
            "RABBITMQ_NODENAME": "tests@localhost",
            "RABBITMQ_DIST_PORT": str(node_port),
            "RABBITMQ_CONF_ENV_FILE": str(path / "none"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(path / "advanced.config"),
            "RABBITMQ_CONFIG_FILE": str(path / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(path / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(path / "data"),
            "RABBITMQ_LOG_BASE": str(path / "log"),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+sbwt none +sbwtdcpu none +sbwtdio none",
        }
        # Left to itself, Erlang would start an epmd that outlives the tests.
        epmd = self.enter_context(Process(["epmd"], path / "epmd.log", environment))
        epmd.wait_for(lambda: is_listening(epmd_port))
        self._path, self._environment = path, environment
        self.boot()

    def boot(self):
        process = Process([SERVER], self._path / "server.log", self._environment, cwd=self._path)
        self.process = self.enter_context(process)
        process.wait_for_log("Server startup complete", timeout=100)

    @contextlib.contextmanager
    def frozen(self):
        """The server keeps its connections, and answers nothing."""
        os.killpg(self.process.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.killpg(self.process.pid, signal.SIGCONT)

    @property
    def refuses_transient_queues(self):
        version = self.api("GET", "overview")["rabbitmq_version"]
        return tuple(map(int, version.split(".")[:2])) >= (3, 13)

    def api(self, method, *path, body=None):
        headers = {"Authorization": "Basic " + base64.b64encode(b"guest:guest").decode()}
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.http_port)) as connection:
            target = "/".join(["/api", *(quote(part, safe="") for part in path)])
            connection.request(method, target, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            text = response.read()
        assert response.status < 300, text
        return json.loads(text) if text else None


class VirtualHost:
    """A view of RabbitMQ that owes nothing to the code under test."""

    def __init__(self, server):
        self.server = server
        self.name = uuid.uuid4().hex
        self._connection = None
        server.api("PUT", "vhosts", self.name, body={})

    def url(self, scheme="hermes-amqp", port=None):
        return f"{scheme}://guest:guest@127.0.0.1:{port or self.server.port}/{self.name}"

    def channel(self):
        if self._connection is None:
            address = f"127.0.0.1:{self.server.port}"
            self._connection = amqp.Connection(address, virtual_host=self.name, confirm_publish=True)
            self._connection.connect()
        channel = self._connection.channel()
        channel.auto_decode = False
        return channel

    def publish(self, queue, body, **properties):
        with self.channel() as channel:
            channel.basic_publish(amqp.Message(body, **properties), "", queue)

    def depth(self, queue):
        """How many messages are ready, or None if there is no such queue."""
        with self.channel() as channel, contextlib.suppress(amqp.NotFound):
            return channel.queue_declare(queue, passive=True).message_count

    def take(self, queue):
        """Wait for a message, and remove it."""
        wait_until(lambda: self.depth(queue))
        with self.channel() as channel:
            return channel.basic_get(queue, no_ack=True)

    def queues(self):
        return {queue["name"]: queue for queue in self.server.api("GET", "queues", self.name)}

    def set_policy(self, queue, definition):
        policy = {"pattern": f"^{queue}$", "definition": definition}
        self.server.api("PUT", "policies", self.name, queue, body=policy)

    def fill(self, queue):
        """Make a queue that refuses every publish, until ``limit`` lifts that."""
        arguments = {"x-queue-type": "classic"}
        self.channel().queue_declare(queue, durable=True, auto_delete=False, arguments=arguments)
        self.limit(queue, 0)

    def limit(self, queue, length):
        """Have a queue refuse publishes beyond this length. None lifts the limit."""
        self.set_policy(
            queue, {"max-length": 10**9 if length is None else length, "overflow": "reject-publish"}
        )

    def make_quorum_the_default(self):
        self._hang_up()
        self.server.api("DELETE", "vhosts", self.name)
        self.server.api(
            "PUT", "vhosts", self.name, body={"default_queue_type": "quorum", "defaultqueuetype": "quorum"}
        )

    def drop_connections(self):
        """Have RabbitMQ close every connection. Tests on one server run one at a time."""
        witness = self.channel().connection
        self.server.api("DELETE", "connections", "username", "guest")
        with pytest.raises(amqp.ConnectionForced):
            witness.drain_events(timeout=30)
        self._hang_up()

    def kill_and_restart_server(self):
        self._hang_up()
        self.server.process.kill()
        self.server.boot()

    def require_style(self, style):
        if style == "hermes5" and self.server.refuses_transient_queues:
            pytest.skip("This RabbitMQ refuses the queue that Hermes 5 declares")

    def php_command(self, *args):
        self.require_style(args[0])
        require("php", "/usr/share/php/PhpAmqpLib/autoload.php")
        return ["php", str(STAND_IN), self.url("amqp"), *map(str, args)]

    def php(self, *args):
        """Run tests/php/amqp.php, and return the JSON values that it prints."""
        done = subprocess.run(self.php_command(*args), capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stdout + done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    def _hang_up(self):
        if self._connection is not None:
            self._connection.collect()
            self._connection = None

    def close(self):
        self._hang_up()
        self.server.api("DELETE", "vhosts", self.name)


@pytest.fixture(scope="session")
def rabbit_server(tmp_path_factory):
    require(SERVER, "openssl")
    with RabbitServer() as server:
        server.start(tmp_path_factory.mktemp("rabbitmq"))
        yield server


@pytest.fixture
def rabbit(rabbit_server):
    with contextlib.closing(VirtualHost(rabbit_server)) as host:
        yield host


@pytest.fixture
def amqp_url(rabbit):
    return rabbit.url()


@pytest.fixture
def rabbitrun_url(rabbit):
    return rabbit.url("rabbitrun-amqp")
