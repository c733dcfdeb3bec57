"""Limits that hold across all workers. Their state is in the store's records."""
