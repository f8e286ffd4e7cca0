"""The training step as XLA compiles it for a GPU: python -m benchmarks.gpu --help"""
