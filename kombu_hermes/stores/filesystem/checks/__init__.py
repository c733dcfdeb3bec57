"""The doctor's checks of a directory."""
