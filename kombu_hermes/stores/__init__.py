"""Where bodies wait. ``base`` holds the protocol; each other module or package is one back end."""
