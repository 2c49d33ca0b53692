"""Moving containers within an ELF file, without changing the address of any code or data.

This is ours, and not lief's, because what lief writes does not survive `strip`. A test shows it.
"""
