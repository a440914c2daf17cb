"""Delphi on the wire, and its arithmetic.

`api` reads the REST API and the subgraphs, and `chain` reads the contracts. `cache` keeps public
facts for everyone, and `search` and `portfolio` build on all three. Every request goes through a
`Call`, so it stays within that call's grant. Every value from upstream becomes a strict type or a
sanitized box before anything else sees it, and no amount is ever a float.
"""
