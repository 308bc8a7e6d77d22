"""Policies and analyzers."""
