"""Payloads as pydantic models and dataclasses."""
