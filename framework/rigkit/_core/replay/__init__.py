"""Runs policies and analyzers again on recorded samples."""
