"""PHP's ``serialize()`` format."""
