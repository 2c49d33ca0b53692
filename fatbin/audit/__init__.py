"""Verdicts on binaries for a fleet of GPUs, and the smallest target list that serves one."""
