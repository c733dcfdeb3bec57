"""A loopback proxy in front of a test's Redis, which loses what it is told to."""

import contextlib
import select
import socket
import socketserver
import threading


class Proxy(socketserver.ThreadingTCPServer):
    def __init__(self, redis_port):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.redis_port = redis_port
        self.url = f"hermes-redis://127.0.0.1:{self.server_address[1]}"
        #: Given a request, returns None to relay it, or "request" or "reply" to hang up and lose that.
        self.loses = lambda request: None
        self.relays = []
        self.closing = False
        self._thread = threading.Thread(target=self.serve_forever, args=[0.01])

    def lose(self, what, marker, times=1):
        """Lose the next requests that hold ``marker``, or their replies. Returns the losses still to come."""
        pending = [what] * times
        self.loses = lambda request: pending.pop() if pending and marker in request else None
        return pending

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exc_info):
        self.closing = True
        self.shutdown()
        self._thread.join()
        self.server_close()


class _Relay(socketserver.BaseRequestHandler):
    subscribed = silent = False

    def handle(self):
        self.server.relays.append(self)
        with (
            contextlib.suppress(OSError),
            socket.create_connection(("127.0.0.1", self.server.redis_port)) as redis,
        ):
            while not self.server.closing:
                for source in select.select([self.request, redis], [], [], 0.02)[0]:
                    if not self._relay(source, redis):
                        return

    def _relay(self, source, redis):
        if not (data := source.recv(1 << 20)):
            return False
        if self.silent:
            return True
        if source is redis:
            self.request.sendall(data)
            return True
        self.subscribed |= b"SUBSCRIBE" in data
        loss = self.server.loses(data)
        if loss != "request":
            redis.sendall(data)
        if loss == "reply":
            redis.recv(1 << 20)
        return loss is None
