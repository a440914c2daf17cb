"""Confined single-use Node workers, and the broker that is their only way out. Internal.

May import `policy`.
"""
