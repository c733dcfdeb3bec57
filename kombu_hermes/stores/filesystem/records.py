"""Shared tables: a directory for each, and a file for each key."""

import contextlib
import json
import os
import time

from kombu_hermes.stores.base import Records
from kombu_hermes.stores.filesystem import files, names
from kombu_hermes.stores.filesystem.layout import Layout
from kombu_hermes.stores.filesystem.locks import locked_briefly


class FileRecords(Records):
    """Keeps each record in a file."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    def get(self, table: str, key: str) -> str | None:
        with files.translated("read a record"):
            return self._read(self._directory(table) + names.digest(key)).get(key)

    def all(self, table: str) -> dict[str, str]:
        directory = self._directory(table)
        found: dict[str, str] = {}
        with files.translated("read records"):
            for name in files.listing(directory):
                found |= self._read(directory + name)
        return found

    def set(self, table: str, key: str, value: str) -> None:
        path = self._directory(table) + names.digest(key)
        with files.translated("write a record"):
            self._layout.writer.write(
                self._layout.tmp + names.token(), path, json.dumps({key: value}).encode()
            )

    def delete(self, table: str, key: str) -> None:
        directory = self._directory(table)
        with files.translated("delete a record"):
            files.remove(directory + names.digest(key))
        with contextlib.suppress(OSError):  # It has other records.
            os.rmdir(directory)

    def swap(self, table: str, key: str, old: str | None, new: str | None) -> bool:
        lock = self._layout.locks + names.digest(table + key)[0]
        with files.translated("change a record"), locked_briefly(self._layout.writer, lock):
            if self.get(table, key) != old:
                return False
            if new is None:
                self.delete(table, key)
            else:
                self.set(table, key, new)
            return True

    def now(self) -> float:
        return time.time()

    def _directory(self, table: str) -> str:
        return f"{self._layout.records}{names.digest(table)}/"

    def _read(self, path: str) -> dict[str, str]:
        try:
            return dict(json.loads(files.read_if_present(path) or b"{}"))
        except ValueError:  # A power cut emptied it.
            return {}
