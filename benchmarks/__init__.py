"""Each module measures one set of targets beside its peer, in one run: python -m benchmarks.build"""
