"""Every host that this install connects to on its current network, for a firewall or a proxy."""

from urllib.parse import urlsplit

from ..chat.contract import URL_SETTING, ChatError
from ..chat.request import server_url
from ..gate.settings import Settings
from ..policy.failure import Failure
from ..policy.file import Policy
from ..policy.file.urls import masked
from . import reach
from .allowlist import allowlist


def hosts(settings: Settings, policy: Policy) -> list[str]:
    """Sorted, and with a port only where it is not 443."""
    network = settings.network()
    rows = [row for row in allowlist(policy) if row.network == network]
    found = {(row.host, row.port) for row in (*rows, *reach.rows(settings, policy))}
    if url := settings.get(URL_SETTING):
        try:
            chat = urlsplit(server_url(url))
        except ChatError as error:
            raise Failure("config", error.message) from None
        found.add((chat.hostname or "", chat.port or (443 if chat.scheme == "https" else 80)))
    store = urlsplit(masked(policy.limits.store))
    if store.hostname and store.hostname != "***":
        found.add((store.hostname, store.port or 6379))
    bracketed = ((f"[{host}]" if ":" in host else host, port) for host, port in found)
    return sorted(host if port == 443 else f"{host}:{port}" for host, port in bracketed)
