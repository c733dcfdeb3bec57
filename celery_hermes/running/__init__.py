"""Calls the user's code for one message, and says what should follow. Nothing here settles a claim."""
