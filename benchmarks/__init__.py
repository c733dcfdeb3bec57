"""Speed, beside kombu's own transports. Run ``python -m benchmarks --help``."""
