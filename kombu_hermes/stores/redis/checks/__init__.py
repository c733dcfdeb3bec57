"""The doctor's checks of a Redis server, and of the keys that PHP shares there."""
