"""Tests for a real GPU, `pytest -m gpu -rP`. They use the bundles in fixtures/hardware, and no compiler of device code.

So that they cannot rot, each one that can also runs on virtual GPUs in an ordinary test run.
"""
