"""Where bodies wait. ``base`` holds the protocol, and the other modules here are helpers for any store.

Each package is one store, except ``laravel_app``, which is what Laravel's two have in common.
"""
