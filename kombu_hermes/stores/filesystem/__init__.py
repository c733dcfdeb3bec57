"""Hermes's directory layout: ``hermes://``."""
