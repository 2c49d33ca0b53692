"""Finding, fetching and running clang and ptxas. `resolver.Toolchain` is the way in."""
