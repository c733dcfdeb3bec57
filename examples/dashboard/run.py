"""Fills some queues, starts two workers and the dashboard, and opens it. It keeps sending until Ctrl-C."""

import contextlib
import importlib
import itertools
import math
import os
import random
import secrets
import signal
import subprocess
import sys
import tempfile
import time
import webbrowser
from pathlib import Path
from types import ModuleType

ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parent), "C_FORCE_ROOT": "1"}
CUSTOMERS = ["acme", "globex", "initech", "umbrella"]
orders = itertools.count(1001)


def celery(stack: contextlib.ExitStack, *arguments: str, **options: object) -> subprocess.Popen:
    command = [sys.executable, "-W", "ignore", "-m", "celery", "--quiet", "-A", "app", *arguments]
    # In a session of its own, so that Ctrl-C reaches this script alone, which then stops it once.
    process = subprocess.Popen(command, env=ENVIRONMENT, text=True, start_new_session=True, **options)
    stack.enter_context(process)
    stack.callback(process.wait)  # After Ctrl-C, a Popen by itself waits for only a moment.
    stack.callback(process.terminate)
    return process


def send_order(shop: ModuleType, risk: float = 0.1) -> None:
    order, customer = next(orders), random.choice(CUSTOMERS)
    card = {"holder": customer.title(), "token": f"tok_{secrets.token_hex(8)}"}
    shop.hermes.emit("order.confirm", {"order": order, "customer": customer})
    shop.hermes.emit("payment.capture", {"order": order, "card": card, "risk": risk}, priority=110)
    if order % 2:
        shop.hermes.emit("invoice.print", {"order": order})  # No handler here, so it is forwarded.
    if order % 4 == 0:
        shop.hermes.emit("shipping.label", {"order": order} | ({"country": "SK"} if order % 5 else {}))
    if order % 3 == 0:
        shop.send_email.delay(f"orders@{customer}.example", "receipt", secrets.token_hex(8))
    if order % 12 == 0:
        shop.export_report.delay(customer=customer, format="csv")
    if order % 20 == 0:
        for _ in range(3):  # One runs at a time for each customer, so two are blocked.
            shop.sync_ledger.delay(customer)


def fill(shop: ModuleType) -> None:
    for number, customer in enumerate(CUSTOMERS, 1):
        shop.export_report.delay(customer=customer, format="xlsx")
        shop.send_email.apply_async(
            (f"{customer}@example.com", "reminder", "s3cret"), countdown=3600 * number
        )
    for _ in range(20):
        send_order(shop, risk=0.7)


def stand_in_for_php(shop: ModuleType) -> None:
    """Take what was forwarded, as PHP's worker would."""
    store = shop.hermes.broker.store
    for claim in store.claim(["orders_php"], 10, fresh=True):
        store.ack(claim)


def main(stack: contextlib.ExitStack) -> None:
    stack.callback(os.chdir, os.getcwd())
    os.chdir(stack.enter_context(tempfile.TemporaryDirectory()))
    shop = importlib.import_module("app")
    fill(shop)
    for name in ("alpha", "beta"):
        celery(stack, "worker", "--concurrency=4", "--beat", f"--hostname={name}@demo", "--logfile=%n.log")
    web = celery(stack, "hermes", "web", "--port=0", *sys.argv[1:], stdout=subprocess.PIPE)
    if not (line := web.stdout.readline()):
        sys.exit("The dashboard did not start.")
    print(f"{line}Ctrl-C ends the demo, and deletes its queues.", flush=True)
    webbrowser.open(line.split()[-1])
    while web.poll() is None:
        send_order(shop)
        stand_in_for_php(shop)
        time.sleep(random.expovariate(1.5 + math.sin(time.time() / 150)))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        main(stack)
