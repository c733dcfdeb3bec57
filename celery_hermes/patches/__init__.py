"""Every use of another library's private name. tests/test_patches.py fails when one changes."""
