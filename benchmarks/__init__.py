"""Our speed beside the peers', in one run: python -m benchmarks --help"""
