"""Reports on binaries: verdicts for a fleet of GPUs, sizes by target, and the smallest target list for a fleet.

A check goes through these in turn:

- `gathering` scans the inputs, with `threads`, and `profile` and `units` keep what a verdict needs of each binary;
- `triage` groups the binaries by package, and sets aside what cannot be judged;
- `coverage` asks the ranking which kernels a GPU gets, and `variants` which of the others are not missed;
- `verdict` sums that up for a binary, and `package_verdict` for a package;
- `explanation` and `remedies` word it, and `report` holds the whole.

`policy` and `allowance` hold the user's rules. For a diff, `details` and `snapshot` describe each release,
`counterparts`, `pairing` and `regressions` compare them, and `releases` makes the `Diff` of `difference`.

docs/extending.md says where each kind of rule goes.
"""
