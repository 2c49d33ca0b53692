"""Generators of the tables that are kept in source files. `make tables` runs them."""
