"""The system's reports of new files."""

import sys

from kombu_hermes.stores.filesystem.notifiers.base import Notifier
from kombu_hermes.stores.filesystem.notifiers.inotify import InotifyNotifier
from kombu_hermes.stores.filesystem.notifiers.watchdog import WatchdogNotifier


def new_notifier() -> Notifier:
    return InotifyNotifier() if sys.platform == "linux" else WatchdogNotifier()
