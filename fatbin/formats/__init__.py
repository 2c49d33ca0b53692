"""Bytes to values and back. Reading is lazy: an image is unpacked only when someone asks.

`device/` has GPU code and its containers, `host/` the programs and libraries that carry them, and `packages/` the
archives that those ship in. `scan` walks all three. `bundle` and `binary` hold the types that users see.
"""
