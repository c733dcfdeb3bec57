"""Between kombu's messages and stored envelopes. Nothing here does any I/O."""
