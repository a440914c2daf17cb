"""Rows from Delphi's REST API and subgraphs, read into strict types.

A field that cannot be read becomes null and is named, so one odd row spoils no page.
"""
