"""Serving HTTP, whatever the protocol on it."""
