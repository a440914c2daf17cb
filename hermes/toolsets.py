"""The tools that a role's `toolsets` give in the lobby.

Of Hermes's own tools there are two, which have been reviewed and narrowed. Another plugin's tools
and an MCP server's are given only to a role that names their toolset, never through a bundle.
"""

import asyncio
import inspect
import json
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from ..lobby.model import Json
from ..policy.file.model import EVERY_TOOLSET, is_for_owners, is_ours
from ..sandbox.egress.sockets import Resolver, is_public, system_resolver
from . import host
from .host import internal

MAX_RESULTS = 10
MAX_PAGES = 3
PAGE_CHARS = 6_000  # for all of a call's pages together, since the lobby caps the whole result

# Hermes's descriptions tell the model to read files, so these two have ours.
_WEB: dict[str, Json] = {
    "web_search": {
        "description": "Search the web. Gives each result's title, address and summary.",
        "properties": {
            "query": {"type": "string", "minLength": 1, "maxLength": 500},
            "limit": {"type": "integer", "minimum": 1, "maximum": MAX_RESULTS},
        },
        "required": ["query"],
    },
    "web_extract": {
        "description": "Read the start of public web pages.",
        "properties": {
            "urls": {
                "type": "array",
                "items": {"type": "string", "maxLength": 2000},
                "minItems": 1,
                "maxItems": MAX_PAGES,
            }
        },
        "required": ["urls"],
    },
}
# Hermes adds these to an MCP server's own tools. A resource can be any file: address.
_MCP_EXTRAS = ("_list_resources", "_read_resource", "_list_prompts", "_get_prompt")
# Where Hermes has saved a part of an MCP server's result.
_SAVED = re.compile(r'MEDIA:/[^"\\\n]*|\[MCP resource saved to [^\]\n]{0,4096}\]')
# How Hermes reports an exception, whose text may hold a path or a key.
_CRASHED = re.compile(r'\{"error": "(\[TOOL_ERROR\] )?(Tool execution|MCP call) failed')
# Without a user name, a backslash or an escape, every parser reads the same host in it.
_PLAIN_URL = re.compile(r"https?://([\w.-]+|\[[0-9a-f:.]+\])(:\d{1,5})?([/?#]\S*)?", re.IGNORECASE)


class ToolFailed(Exception):
    pass


class HermesToolsets:
    def __init__(self, resolver: Resolver = system_resolver) -> None:
        self._resolver = resolver

    def schemas(self, toolsets: frozenset[str]) -> Sequence[Json]:
        toolsets = frozenset(name for name in toolsets if not is_ours(name))
        if not toolsets:
            return []
        names = self._given(toolsets)
        if disabled := (host.config().get("agent") or {}).get("disabled_toolsets"):
            # To disable a bundle takes none of its tools from Hermes's agent either.
            names -= self._given(frozenset(x.lower() for x in disabled if not is_for_owners(x)))
        found = internal("registry").get_definitions(names, quiet=True)
        return [_schema(each["function"]) for each in internal("sanitize_tool_schemas")(found)]

    def call(self, name: str, arguments: Json) -> str:
        if name == "web_search":
            return _search(arguments["query"], min(arguments.get("limit", 5), MAX_RESULTS))
        if name == "web_extract":
            urls = arguments["urls"][:MAX_PAGES]
            pages = [self._page(url, PAGE_CHARS // len(urls)) for url in urls]
            return json.dumps(pages, ensure_ascii=False)
        if not _is_third_party(name):
            raise ToolFailed("The tool is for owners alone.")
        result = internal("registry").dispatch(name, arguments)
        if isinstance(result, dict):  # text and pictures
            result = result.get("text_summary")
        if not isinstance(result, str) or _CRASHED.match(result):
            raise ToolFailed("The tool failed.")
        return _SAVED.sub("[a file, which cannot be shown here]", result)

    def _given(self, toolsets: frozenset[str]) -> set[str]:
        names: set[str] = set()
        for toolset in toolsets:
            if toolset in EVERY_TOOLSET:
                names.update(_WEB)
            elif toolset in internal("TOOLSETS") or is_for_owners(toolset):
                names.update(_WEB.keys() & internal("resolve_toolset")(toolset))
            else:
                names.update(filter(_is_third_party, _tools_of(toolset)))
        return names

    def _page(self, url: str, limit: int) -> Json:
        """Asks the backend itself: Hermes's tool saves long pages, and may allow private hosts."""
        if not self._is_public(url) or internal("check_website_access")(url):
            return {"url": url, "error": "Only public web pages can be read."}
        backend = host.extract_backend()
        if backend is None:
            return {"url": url, "error": "This bot cannot read web pages."}
        pages = backend.extract([url], format="markdown")
        page = (asyncio.run(pages) if inspect.iscoroutine(pages) else pages)[0]
        # The backend may have been redirected.
        if page.get("error") or not self._is_public(page.get("url") or url):
            return {"url": url, "error": "The page could not be read."}
        text = page.get("raw_content") or page.get("content") or ""
        return {"url": url, "title": page.get("title"), "content": text[:limit]}

    def _is_public(self, url: str) -> bool:
        try:
            name = urlsplit(url).hostname if _PLAIN_URL.fullmatch(url) else None
            found = self._resolver(name, 443) if name and name.isascii() else []
        except (OSError, ValueError):
            return False
        return bool(found) and all(map(is_public, found))


def _search(query: str, limit: int) -> str:
    text = internal("registry").dispatch("web_search", {"query": query, "limit": limit})
    result: Any = json.loads(text)
    if not result.get("success"):  # The reason is for the operator, and Hermes has logged it.
        raise ToolFailed("The search failed.")
    return json.dumps(result.get("data"), ensure_ascii=False)


def _tools_of(toolset: str) -> list[str]:
    """A server's toolset is also known by the server's name. The policy has both in lower case."""
    registry = internal("registry")
    known = registry.get_registered_toolset_names()
    found = [each for each in known if each.lower() in (toolset, f"mcp-{toolset}")]
    return [name for each in found for name in registry.get_tool_names_for_toolset(each)]


def _is_third_party(name: str) -> bool:
    toolset = internal("registry").get_toolset_for_tool(name)
    if toolset is None or is_ours(toolset) or is_for_owners(toolset):
        return False
    if toolset.startswith("mcp-"):
        return not name.endswith(_MCP_EXTRAS)
    # A plugin may be allowed to replace a tool of Hermes's.
    built_in = any(name in each["tools"] for each in internal("TOOLSETS").values())
    return not built_in and name in host.installed_plugins_tools()


def _schema(tool: Json) -> Json:
    name = tool["name"]
    if name in _WEB:
        parameters = {"type": "object", **_WEB[name], "additionalProperties": False}
        return {
            "name": name,
            "description": parameters.pop("description"),
            "parameters": parameters,
        }
    parameters = tool.get("parameters") or {"type": "object", "properties": {}}
    return {"name": name, "description": tool.get("description") or "", "parameters": parameters}
