"""Envelopes: pure functions between messages and stored bytes."""
