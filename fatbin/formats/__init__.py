"""Bytes to values and back. Nothing here runs a tool, and every offset that comes from a file is checked."""
