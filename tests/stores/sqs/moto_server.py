"""moto's SQS on a loopback port: the stand-in for AWS.

moto's back end has no locks, so two requests at once can take, or drop, the same message. Here requests
take turns, and a long poll gives up its turn while it waits.
"""

import logging
import sys
import threading

from moto.moto_server.werkzeug_app import create_backend_app
from moto.sqs.models import Queue
from werkzeug.serving import make_server

turn = threading.Condition()
moto_app = create_backend_app("sqs")
Queue.wait_for_messages = lambda queue, timeout: turn.wait(0.05)


def app(environ, start_response):
    with turn:
        turn.notify_all()
        return moto_app(environ, start_response)


logging.getLogger("werkzeug").setLevel(logging.WARNING)
make_server("127.0.0.1", int(sys.argv[1]), app, threaded=True).serve_forever()
