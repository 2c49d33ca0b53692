"""Reports on binaries: verdicts for a fleet of GPUs, sizes by target, and the smallest target list for a fleet.

`coverage` asks the ranking which kernels a GPU gets, `verdict` sums that up in a `Result`, and `explanation` words it.
A rule about one image belongs in `fatbin/targets/ranking.py`; one about which containers or kernels count, in
`coverage.py`; and one about a binary as a whole, in `verdict.py`.
"""
