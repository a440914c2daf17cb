"""Confined processes, and the broker that is their only way out.

`confine` starts a process under a back end that has just been seen to hold it, and `egress` makes
every request. `pool` keeps single-use workers ready, and `reader` has one parse a reply. The
process that holds the key parses no reply, and nothing ever runs unconfined.
"""
