"""The operator's variables: network, wallet, keys, proxy, and those that are ignored."""

import os
import re
import ssl
from collections.abc import Iterator
from pathlib import Path

from ..gate.settings import API_KEY, COMPETITION, NETWORK, WALLET, BadSetting, Settings
from ..policy.decide import key_variable
from ..policy.file import Policy
from ..policy.file.values import masked
from ..policy.grants import Scope
from ..policy.networks import DEFAULT_NETWORK, Network, endpoints
from ..policy.proxies import proxy_for
from .audited import in_env, policy_fix
from .check import Check, Place
from .fixes import steps

_PEM = re.compile(rb"-----BEGIN [A-Z0-9 ]*CERTIFICATE-----([^-]*)")
_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")

# What Gensyn's SDK reads to point itself elsewhere.
SDK_OVERRIDES = (
    "DELPHI_API_BASE_URL",
    "DELPHI_APP_URL",
    "DELPHI_FACTORY_CONTRACT",
    "DELPHI_GATEWAY_CONTRACT",
    "DELPHI_LEGACY_FACTORY_CONTRACT",
    "DELPHI_LEGACY_GATEWAY_CONTRACT",
    "DELPHI_SUBGRAPH_URL",
    "DELPHI_TOKEN_ADDRESS",
    "GENSYN_CHAIN_ID",
    "GENSYN_RPC_URL",
)


def checks(settings: Settings, policy: Policy) -> Iterator[Check]:
    try:
        network = policy.network(settings.network())
    except BadSetting as bad:
        network = policy.network(DEFAULT_NETWORK)
        yield _invalid(settings, "network", bad)
    else:
        detail = f"{network.name}, chain {network.chain_id}."
        yield Check("network", "pass", detail, f"To change it, set {NETWORK}.")
        yield from _keys(settings, policy, network)
        if network.api_mode:
            yield _competition(settings)
    yield _wallet(settings)
    yield _ignored(settings)
    yield _proxy(settings, network)
    yield from _certificates(settings, network)


def key_users(policy: Policy, network: str) -> dict[str | None, list[str]]:
    """A key's variable -> the roles in use that send it on this network. None: they have none."""
    users: dict[str | None, list[str]] = {}
    for role in policy.roles.values():
        if role.name in policy.callers.values() and role.scopes & {Scope.MARKETS, Scope.POSITIONS}:
            users.setdefault(key_variable(policy, role.name, network), []).append(role.name)
    return users


def _invalid(settings: Settings, name: str, bad: BadSetting) -> Check:
    (setting,) = bad.extras["missing"]
    return Check(
        name, "fail", f"{setting} is invalid.", bad.extras["fix"], in_env(settings, setting)
    )


def _keys(settings: Settings, policy: Policy, network: Network) -> Iterator[Check]:
    lacking = "cannot list markets or positions. Quotes, history and the local edge still work."
    for variable, roles in key_users(policy, network.name).items():
        who = ", ".join(roles)
        if variable is None:
            detail = f"No key of {who} may be sent for {network.name}, so they {lacking}"
            fix = f'Add "{network.name}" to the networks of their key, under [keys] in the policy.'
            if keys := sorted({key for role in roles for key in policy.roles[role].keys[:1]}):
                edit = policy_fix(settings)
                commands = (edit.add(f"keys.{key}.networks", network.name) for key in keys)
                fix = steps(f"Only if the key was issued for {network.name}:", *commands)
            yield Check("api_key.unbound", "warn", detail, fix, Place(None, ("keys",)))
            continue
        name = "api_key" if variable == API_KEY else f"api_key.{variable}"
        try:
            key = settings.key(variable)
        except BadSetting as bad:
            yield _invalid(settings, name, bad)
            continue
        if key:
            detail = (
                f"{variable} is set. It is used for {who}, and goes to {network.api_host} only."
            )
            yield Check(name, "pass", detail, "To try it: hermes-gensyn doctor --online")
        else:
            place = in_env(settings, variable)
            fix = f"Get a key at {network.keys_url} and set {variable} in {place.file}."
            detail = f"{variable} is not set, so its roles ({who}) {lacking}"
            yield Check(name, "warn", detail, fix, place)


def _wallet(settings: Settings) -> Check:
    try:
        wallet = settings.wallet()
    except BadSetting as bad:
        return _invalid(settings, "wallet", bad)
    detail = (
        "is set, for roles with own_wallet." if wallet else "is not set, so calls name a wallet."
    )
    return Check("wallet", "pass", f"{WALLET} {detail}", f"{WALLET} is optional.")


def _competition(settings: Settings) -> Check:
    try:
        named = settings.competition()
    except BadSetting as bad:
        return _invalid(settings, "competition", bad)
    detail = f"Competition {named}." if named else "Whichever competition is active."
    return Check("competition", "pass", detail, f"To choose another, set {COMPETITION}.")


def _ignored(settings: Settings) -> Check:
    fix = "Set rpc_url or deployments under [networks.<name>] in the policy. API hosts are fixed."
    if found := [name for name in SDK_OVERRIDES if settings.get(name)]:
        detail, place = f"Set, but ignored: {', '.join(found)}.", in_env(settings, found[0])
        note = f"Unset it. {fix}\nOr, if another program needs it:"
        fix = policy_fix(settings).accept("ignored_variables", note)
        return Check("ignored_variables", "warn", detail, fix, place)
    return Check("ignored_variables", "pass", "None of the SDK's override variables is set.", fix)


def _proxy(settings: Settings, network: Network) -> Check:
    hosts = sorted({endpoint.host for endpoint in endpoints(network).values()})
    proxied = {host: url for host in hosts if (url := proxy_for(settings.environ, host))}
    if not proxied:
        detail = "No proxy. A built-in host that resolves to a private address is refused."
        return Check("proxy", "pass", detail, "To use one, set HTTPS_PROXY.")
    shown = masked(next(iter(proxied.values())))
    if not shown.startswith(("http://", "https://")):
        detail = "HTTPS_PROXY is not an http:// or https:// URL, so no request can be sent."
        fix = "Write it as http://host:port, or unset it."
        return Check("proxy", "fail", detail, fix, in_env(settings, "HTTPS_PROXY"))
    detail = (
        f"Requests to {', '.join(proxied)} go through {shown}. The proxy resolves the names, so"
        " refusing private addresses is its job."
    )
    return Check("proxy", "pass", detail, "Have the proxy admit only the hosts of the allowlist.")


def _certificates(settings: Settings, network: Network) -> Iterator[Check]:
    file, folder = (settings.environ.get(name) for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"))
    if not (file or folder):
        return
    name = "SSL_CERT_FILE" if file else "SSL_CERT_DIR"
    fix = "Point SSL_CERT_FILE at a PEM file of authorities that you trust, or unset it."
    place = in_env(settings, name)
    try:
        ssl.create_default_context(cafile=file or None, capath=folder or None)
    except OSError:
        yield Check(
            "certificates", "fail", f"{name} ({file or folder}) cannot be loaded.", fix, place
        )
        return
    where = " and ".join(filter(None, (file, folder)))
    if proxy_for(settings.environ, network.api_host) and _has_private_authority(file, folder):
        detail = (
            f"Requests go through a proxy, and {where} holds an authority that is not the system's."
            " Together they can read the key and change every answer."
        )
        note = f"Unset {name}, or put {network.api_host} in NO_PROXY. Or, if you trust both:"
        fix = policy_fix(settings).accept("certificates", note)
        yield Check("certificates", "warn", detail, fix, place)
    else:
        detail = f"Only the authorities in {where} are trusted. Any of them could pose as the API."
        yield Check("certificates", "pass", detail, fix)


def _has_private_authority(file: str | None, folder: str | None) -> bool:
    def held(*paths: Path) -> set[bytes]:
        texts = (path.read_bytes() for path in paths if path.is_file())
        return {b"".join(body.split()) for text in texts for body in _PEM.findall(text)}

    system = held(*map(Path, (ssl.get_default_verify_paths().openssl_cafile, *_BUNDLES)))
    named = [Path(file)] if file else []
    for directory in (folder or "").split(os.pathsep):
        named += Path(directory).glob("*.[0-9]") if directory else []  # all that OpenSSL looks at
    return bool(held(*named) - system)
