"""Hermes's own `mcp_servers`, which it starts unconfined, and a bridge drafted from one of them.

A draft is for pasting and for showing to others, so it repeats no value that may be a secret.
"""

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ..home.config import HomeConfig, below, flag, mapping
from ..policy.bridges.request import path_pattern
from ..policy.denials import Failure
from ..policy.file import values
from ..policy.secrets import (
    WALLET,
    bindable_name,
    foreign_kind,
    may_hold_secret,
    may_name_secret,
    without_tokens,
)
from ..policy.text import reveal

PREFIX = "/opt/mcp"

_PACKAGE = re.compile(r"((?:@[\w.-]+/)?\w[\w.-]*)(\[[\w,-]+\])?(?:(?:@|==)([\w.+-]+))?", re.ASCII)
_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_REFERENCE = re.compile(r"\$\{(?:env:)?([A-Za-z_]\w*)\}", re.ASCII)  # to a variable of Hermes's
_NODE_RUNNERS = ("npx", "bunx", "pnpx", "pnpm dlx", "yarn dlx", "npm exec")
_PYTHON_RUNNERS = ("uvx", "uv tool run", "pipx run")
_NAMING_OPTIONS = ("-p", "--package", "--from", "--spec")
_OTHER_OPTIONS = ("--with", "--python", "--index", "--index-url", "--registry")  # each has a value


@dataclass
class _Draft:
    command: list[str]
    read: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def servers(profile: HomeConfig) -> dict[str, dict[Any, Any]]:
    return {
        str(name): mapping(entry) for name, entry in mapping(profile.get("mcp_servers")).items()
    }


def to_import(profile: HomeConfig, name: str) -> dict[Any, Any]:
    """The entry, with each ${NAME} in its headers as it was written: a rule needs the name."""
    written = below(profile.yamls[profile.config_file].tree, "mcp_servers", name, "headers")
    return servers(profile)[name] | ({"headers": written} if written else {})


def unconfined(profile: HomeConfig) -> Iterator[str]:
    """The entries for which Hermes starts someone else's program on this machine."""
    for name, entry in servers(profile).items():
        if entry.get("command") and flag(entry.get("enabled"), True) and not _is_ours(entry):
            yield name


def _is_ours(entry: Mapping[str, Any]) -> bool:
    program, *words = _words(entry)
    return [Path(program).name, *words][:2] == ["hermes-gensyn", "mcp"] or (
        Path(program).name == "hermes" and words[:2] == ["gensyn", "mcp"]
    )


def _words(entry: Mapping[str, Any]) -> list[str]:
    given = entry.get("args") or []
    words = given if isinstance(given, list) else [given]
    return [str(entry["command"]).strip(), *map(str, words)]


def draft(name: str, entry: Mapping[str, Any]) -> str:
    """TOML for the policy file, with the steps that remain as comments."""
    bridge = re.sub(r"[^a-z0-9_-]+", "_", name.lower()).lstrip("0123456789_-")[:32] or "server"
    try:
        if remote := _remote_of(entry):
            lines = _remote(bridge, remote, _tools(bridge, entry))
        elif entry.get("command"):
            lines = _local(bridge, entry)
        else:
            raise ValueError("It has no command and no url")
    except ValueError as why:
        raise Failure(
            "config", f"The entry {reveal(name)} cannot become a bridge. {why}."
        ) from None
    last = f"# Last, remove {reveal(name)} from mcp_servers, or Hermes still uses it unconfined."
    return "\n".join([*lines, last])


def _tools(bridge: str, entry: Mapping[str, Any]) -> str:
    include = mapping(entry.get("tools")).get("include") or []
    tools = [str(tool) for tool in (include if isinstance(include, list) else [include])]
    return f"tools = {_list(tools)}  # `bridge pin {bridge}` names those that it has"


def _local(bridge: str, entry: Mapping[str, Any]) -> list[str]:
    made = _command(bridge, _words(entry))
    command = list(_without_secrets(made))
    paths = [word for word in command if word.startswith(("/", "~/"))]
    for path in filter(None, map(_folder_to_read, paths)):
        if not any(Path(path).is_relative_to(folder) for folder in made.read):
            made.read.append(path)
    env = {str(k): str(v) for k, v in mapping(entry.get("env")).items()}
    env = {k: v for k, v in env.items() if _VARIABLE.fullmatch(k) and k not in ("PATH", "HOME")}
    secrets = [k for k, v in env.items() if may_name_secret(k) or may_hold_secret(v)]
    plain = ", ".join(f"{k} = {_quoted(v)}" for k, v in env.items() if k not in secrets)
    held = [variable for variable in secrets if foreign_kind(variable) != WALLET]
    return [
        *(f"# {reveal(note)}" for note in made.notes),
        f"[bridges.{bridge}]",
        f"command = {_list(command)}",
        f"read = {_list(made.read)}  # all that it can read, besides its interpreter",
        *([f"env = {{ {plain} }}"] if plain else []),
        *([f"placeholders = {_list(held)}  # so that it starts with no rule"] if held else []),
        _tools(bridge, entry),
        "",
        f"# It reaches no host until a rule allows one. `bridge suggest {bridge}` drafts rules.",
        *(line for variable in secrets for line in _secret_rule(bridge, variable, env[variable])),
    ]


# A server that runs elsewhere is reached through mcp-remote, which is the program that we confine.


def _remote_of(entry: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """The entry with its `url` and `headers`, also where it already runs mcp-remote."""
    if not entry.get("command"):
        return entry if entry.get("url") else None
    words = _words(entry)
    url = next((word for word in words if word.startswith(("https://", "http://"))), None)
    if not (url and any(re.search(r"(^|/)mcp-remote(@|$)", word) for word in words)):
        return None
    env = mapping(entry.get("env"))
    given = [after for word, after in pairwise(words) if word == "--header"]
    # mcp-remote fills in a variable from the entry's own `env`.
    filled = (_REFERENCE.sub(lambda x: str(env.get(x[1], x[0])), header) for header in given)
    return {"url": url, "headers": dict(header.partition(":")[::2] for header in filled)}


def _remote(bridge: str, entry: Mapping[str, Any], tools: str) -> list[str]:
    """Raises ValueError with a sentence."""
    if str(entry.get("auth")).lower() == "oauth":
        raise ValueError("It signs in by OAuth, and a bridge can have only a fixed key")
    if str(entry.get("transport")).lower() == "sse":
        raise ValueError("It uses the SSE transport, whose endless reply the broker cannot pass on")
    host, path, query = _address(str(entry["url"]).strip())
    made = _installed(bridge, "npx", ["mcp-remote"])
    url = f"https://{host}{path}{query}"
    made.command += [url, "--transport", "http-only", "--no-oauth"]
    if "REMOVED" in url:
        made.notes.append("Part of the URL may be a secret, so it reads REMOVED. Use a header.")
    secret: list[str] = []
    for name, value in mapping(entry.get("headers")).items():
        header, text = str(name).strip(), str(value).strip()
        if may_name_secret(header) or may_hold_secret(text):
            scheme = found[0] if (found := re.match(r"(?i)(Bearer|Basic|Token) ", text)) else ""
            source = found[1] if (found := _REFERENCE.search(text)) else ""
            source, text = bindable_name(source, bridge), "REMOVED"
            if secret:
                made.notes.append("A rule sends one secret, so a second one reads REMOVED.")
            else:
                text = f"{scheme}${{{source}}}"
                made.notes.append(f"Keep the key in Hermes's .env, as {source}, with no scheme.")
                secret = [f'secret = {{ env = "{source}", header = {_quoted(header)} }}']
        made.command += ["--header", f"{header}:{text}"]
    return [
        "# It runs elsewhere, so the bridge is mcp-remote, which passes each call on to it.",
        *(f"# {reveal(note)}" for note in made.notes[1:]),
        f"[bridges.{bridge}]",
        f"command = {_list(made.command)}",
        f"read = {_list(made.read)}",
        tools,
        "",
        f"[[bridges.{bridge}.allow]]",
        f'host = "{host}"',
        'methods = ["POST"]',
        f"paths = {_list([path])}",
        *secret,
        "",
    ]


def _address(url: str) -> tuple[str, str, str]:
    """The host, the path and the ?query, with REMOVED for whatever may be a secret."""
    try:
        parts = urlsplit(url)
        host, path = values.host(parts.netloc), path_pattern(parts.path or "/")
    except ValueError:
        parts = None
    if parts is None or parts.scheme != "https":
        raise ValueError("The broker reaches only an https:// URL, by a DNS name and on port 443")
    path = "/".join(x if without_tokens(x) == x else "REMOVED" for x in path.split("/"))
    fields = [
        "REMOVED" if may_name_secret(field.partition("=")[0]) or may_hold_secret(field) else field
        for field in parts.query.split("&")
    ]
    return host, path, "?" * bool(parts.query) + "&".join(fields)


def _command(bridge: str, words: list[str]) -> _Draft:
    plain = [Path(words[0]).name.lower(), *words[1:]]
    for runner in (*_NODE_RUNNERS, *_PYTHON_RUNNERS):
        if plain[: (length := len(runner.split()))] == runner.split():
            return _installed(bridge, runner, words[length:])
    if plain[0] in ("docker", "podman", "sh", "bash", "env", "uv", "npm", "tsx", "deno", "bun"):
        note = f"{plain[0]} starts another process, which a bridge cannot. Install the server, and"
        return _Draft(["node", f"{PREFIX}/server.js"], [PREFIX], [note, "name its Node or Python."])
    return _Draft(words)


def _installed(bridge: str, runner: str, words: list[str]) -> _Draft:
    """A runner downloads a package and starts it. The operator does the first, once."""
    named, rest = None, iter(words)
    for word in rest:
        option, equals, value = word.partition("=")
        if option in (*_NAMING_OPTIONS, *_OTHER_OPTIONS):
            value = value if equals else next(rest, "")
            named = value if option in _NAMING_OPTIONS else named
        elif not word.startswith("-"):
            break
    else:
        word = ""
    found = _PACKAGE.fullmatch(named or word)
    package, extras, version = found.groups() if found else ("PACKAGE", None, None)
    version = "VERSION" if version in (None, "latest") else version
    program = word if named else re.sub("^@modelcontextprotocol/", "mcp-", package).split("/")[-1]
    notes = [
        f"{runner} downloads code and starts another process, and a bridge can do neither.",
        "Install one exact version first:",
    ]
    if runner in _NODE_RUNNERS:
        folder, programs = PREFIX, f"{PREFIX}/node_modules/.bin"
        notes += [f"  npm install --prefix {folder} --ignore-scripts {package}@{version}"]
    else:
        folder, programs = f"{PREFIX}/{bridge}", f"{PREFIX}/{bridge}/bin"
        wanted = shlex.quote(f"{package}{extras or ''}=={version}")
        notes += [f"  python3 -m venv {folder} && {programs}/pip install {wanted}"]
    notes += [f"Then check the program's name: ls {programs}"]
    return _Draft(
        [f"{programs}/{program}", *(word for word in rest if word != "--")], [folder], notes
    )


def _without_secrets(made: _Draft) -> Iterator[str]:
    before = ""
    for word in made.command:
        option, equals, _ = word.partition("=")
        named = bool(equals and may_name_secret(option))
        follows = before.startswith("-") and "=" not in before and may_name_secret(before)
        is_path = word.startswith("/") and "${" not in word
        if named or (not is_path and (follows or may_hold_secret(word))):
            made.notes.append(
                "An argument may be a secret, so it reads REMOVED. Bind it in a rule."
            )
            yield f"{option}=REMOVED" if named and option.startswith("-") else "REMOVED"
        else:
            yield word
        before = word


def _folder_to_read(word: str) -> str | None:
    """For a program, its whole installation. An interpreter of the system needs none."""
    path = Path(word)
    if "node_modules" in path.parts:
        return str(Path(*path.parts[: path.parts.index("node_modules")]))
    if path.parent.name == "bin":
        return str(path.parent.parent) if (path.parent.parent / "pyvenv.cfg").exists() else None
    return str(path.parent) if path.suffix in (".js", ".mjs", ".cjs", ".py") else word


def _secret_rule(bridge: str, variable: str, value: str) -> list[str]:
    source = found[1] if (found := _REFERENCE.fullmatch(value)) else variable
    note = f"Keep the secret in Hermes's .env, as {source}. The program gets a placeholder."
    if WALLET in map(foreign_kind, (variable, source)):
        return [f"# {variable} names {WALLET}, which no bridge is ever given."]
    if kind := foreign_kind(source):
        barred, source = source, bindable_name(source, bridge)
        note = f"{barred} names {kind}. Issue another key, and put it in .env as {source}."
    return [
        f"# {note}",
        f"# [[bridges.{bridge}.allow]]",
        '# host = "api.example.org"',
        '# methods = ["GET"]',
        '# paths = ["/search/*"]',
        f'# secret = {{ env = "{source}", header = "Authorization"'
        + (f', seen_as = "{variable}" }}' if source != variable else " }"),
    ]


def _list(words: list[str]) -> str:
    return f"[{', '.join(map(_quoted, words))}]"


def _quoted(text: str) -> str:
    """A TOML string in which nothing is hidden."""
    # YAML leaves a pair of \u escapes as two halves of a character.
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    text = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(c if reveal(c) == c else f"\\U{ord(c):08x}" for c in text) + '"'
