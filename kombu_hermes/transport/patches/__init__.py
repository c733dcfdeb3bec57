"""Every use of a private name of kombu's or py-amqp's. tests/test_patches.py fails when one changes."""
