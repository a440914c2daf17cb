"""Benchmarks, run from a checkout with `make bench`. Nothing here is shipped.

`run.py` lists the sections. `rig.py` is what they share: the stand-in in a process of its own, and
a temporary home. `baselines.py` is what they compare with. May import anything of ours.
"""
