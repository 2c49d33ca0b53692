"""Finding, fetching and running clang and ptxas."""
