"""Fuzzers. The tests run each briefly with a fixed seed; docs/architecture.md says how to run them for longer."""
