"""Helpers that several plugins need, with no device or algorithm in them."""
