"""Reports on binaries: verdicts for a fleet of GPUs, sizes by target, and the smallest target list for a fleet.

A check goes through these in turn:

- `profile` keeps what a verdict needs of a binary, so that its bytes can be let go;
- `coverage` asks the ranking which kernels a GPU gets, and `variants` which of the others are not missed;
- `verdict` sums that up for a binary, and `report` for packages;
- `explanation` and `remedies` word it.

docs/extending.md says where each kind of rule goes.
"""
