"""A job ledger in SQLite, with no server to set up.

    pip install ".[ledger]"  # In a clone.

Then, in this directory:

    python app.py
    celery -A app hermes jobs search
    celery -A app hermes jobs cancel --owner 2 --reason "Account closed" --yes
    celery -A app worker -n mailer@here &
    celery -A app hermes workers list
    celery -A app hermes workers pause mailer@here
"""

from pathlib import Path

from celery import Celery

from celery_hermes import Hermes
from kombu_hermes import Message

app = Celery("mail", broker="hermes://./queues")
hermes = Hermes(app, ledger="sqlite:///jobs.db")


@hermes.handler("email.send", retry_delay=0.1)
def send_email(message: Message) -> None:
    if "@" not in message.payload["to"]:
        raise ValueError("The address has no @")
    print(f"Sent to {message.payload['to']}")


@hermes.pause_when
def in_maintenance() -> bool:
    return Path("maintenance").exists()


@hermes.discard_when
def is_a_test(message: Message) -> bool:
    return message.payload["to"].endswith(".invalid")


@hermes.on_error
def report(message: Message, error: Exception) -> None:
    print(f"Attempt {message.retries + 1} at {message.id} failed: {error}")


if __name__ == "__main__":
    for user, address in enumerate(["ana@example.com", "bob@example.com", "nobody"], start=1):
        with hermes.ledger.terms(owner=user, attempts=2):
            hermes.emit("email.send", {"to": address})
