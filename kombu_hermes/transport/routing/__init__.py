"""Exchanges, bindings and transient queues: which queues a publish goes to."""
