"""streamreg beside its rivals, on the same files: `python -m benchmarks --help`.

To add a case, add a line to `suites.py`. To add a rival, write a generator in `contenders/` and
give it a line in `rivals.py`.
"""
