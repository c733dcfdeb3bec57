"""The directory of Hermes's FileSystemDriver."""
