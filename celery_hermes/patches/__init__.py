"""Every use of a private name of Celery's or billiard's. tests/test_patches.py fails when one changes."""
