"""Plumbing that knows nothing about GPUs: files, the cache, settings, logging and progress."""
