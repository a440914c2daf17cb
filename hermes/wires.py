"""One request to a model, in each wire format that Hermes has.

Hermes builds the clients, so its headers, proxies and certificates apply. Bodies are sent with
`post`, because the SDKs' typed methods walk every tool schema anew for each request.
"""

import json
import re
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from copy import deepcopy
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import httpx

from ..lobby.model import Answer, Json, ProviderError, ToolCall, Usage
from .host import internal

MAX_BYTES = 8 << 20

_ECHO = "echo"
_REASONING = ("reasoning", "reasoning_content", "reasoning_details", "extra_content")
# Some servers leave a model's reasoning at the start of its text.
_THOUGHT = re.compile(r"\s*<(think|thinking|thought|reasoning)>.*?(</\1>\s*|\Z)", re.DOTALL)
_OURS = {
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "n",
    "stream",
    "stream_options",
}


class ModelEndpoint(NamedTuple):
    """Where requests go, and all that they carry apart from the conversation."""

    provider: str
    model: str
    mode: str
    url: str
    key: str | Callable[[], str]
    headers: Mapping[str, str]
    body: Json
    reasoning: Json | None
    runtime: Json  # what only one provider needs, such as Bedrock's region

    def __repr__(self) -> str:
        return f"{self.provider}: {self.model}"

    def at(self, domain: str) -> bool:
        return f".{urlsplit(self.url).hostname}".endswith(f".{domain}")

    def token(self) -> str:
        return self.key() if callable(self.key) else self.key


class ModelRequest(NamedTuple):
    messages: Sequence[Json]
    tools: Sequence[Json]
    max_tokens: int
    deadline: float

    def seconds_left(self) -> float:
        left = self.deadline - time.monotonic()
        if left <= 0:
            raise ProviderError("timeout")
        return left

    def plain(self) -> list[Json]:
        return [{k: v for k, v in message.items() if k != _ECHO} for message in self.messages]

    def estimate(self, written: int) -> Usage:
        """The cost of a reply of that many tokens, for which the provider gave no figure."""
        return Usage(tokens_in(json.dumps([self.plain(), self.tools])), 0, written)

    def functions(self) -> list[Json]:
        return [{"type": "function", "function": tool} for tool in self.tools]


class WireFormat:
    """Chat Completions, and what the other formats share with it. Thread-safe."""

    def __init__(self, route: ModelEndpoint) -> None:
        self.route = route
        self._client = self._connect()

    def ask(self, request: ModelRequest) -> Answer:
        route = self.route
        body = internal("get_transport")("chat_completions").build_kwargs(
            route.model,
            request.plain(),
            request.functions(),
            provider_profile=internal("get_provider_profile")(route.provider),
            base_url=route.url,
            reasoning_config=route.reasoning,
            supports_reasoning=route.reasoning is not None,
            provider_preferences=route.runtime.get("provider_routing"),
        )
        self._with_reasoning(body["messages"], request)
        headers = body.pop("extra_headers", None) or {}
        body.update(body.pop("extra_body", None) or {})
        newer = route.at("openai.com") or internal("model_forces_max_completion_tokens")(
            route.model
        )
        cap = {"max_completion_tokens" if newer else "max_tokens": request.max_tokens}
        reply = self._post("/chat/completions", body, cap, request, headers | self._bearer())
        return self._chat_answer(json.loads(b"".join(reply)))

    def _connect(self) -> Any:
        route = self.route
        # With an address and a key of ours, Hermes has no other provider to look for.
        client, _ = internal("resolve_provider_client")(
            "custom",
            route.model,
            explicit_base_url=route.url,
            explicit_api_key=route.token(),
            api_mode="chat_completions",
        )
        profile = internal("get_provider_profile")(route.provider)
        headers = dict(getattr(profile, "default_headers", None) or {})
        if route.provider == "openai-codex":
            headers |= internal("_codex_cloudflare_headers")(route.token())
        return client.with_options(default_headers=headers)

    def _bearer(self) -> Json:
        return {"Authorization": f"Bearer {self.route.token()}"}

    def _post(
        self, path: str, body: Json, fixed: Json, request: ModelRequest, headers: Json
    ) -> Generator[bytes, None, None]:
        """The reply in pieces. The operator's `extra_body` cannot lift the cap in `fixed`."""
        body = {**body, **self.route.body, "model": body["model"]}
        body = {k: v for k, v in body.items() if k not in _OURS} | fixed
        options = {
            "headers": {**headers, **self.route.headers},
            "timeout": request.seconds_left(),
            "max_retries": 0,
            "follow_redirects": False,
        }
        reply = self._client.post(
            path, body=body, cast_to=httpx.Response, options=options, stream=True
        )
        with closing(reply):
            size = 0
            for piece in reply.iter_bytes():
                request.seconds_left()
                size += len(piece)
                if size > MAX_BYTES:
                    raise ProviderError("the reply was too large")
                yield piece

    def _echo(self, fields: object) -> Json:
        return {_ECHO: (self.route.url, self.route.model, fields)}

    def _echoed(self, message: Json) -> Any:
        """Reasoning is signed for one model, so another, chosen in mid-turn, does not get it."""
        url, model, fields = message.get(_ECHO) or (None, None, None)
        return fields if (url, model) == (self.route.url, self.route.model) else None

    def _echoes(self, request: ModelRequest) -> list[Any]:
        """One for each message that called tools. Hermes's conversions keep those, in order."""
        return [self._echoed(message) for message in request.messages if message.get("tool_calls")]

    def _with_reasoning(self, messages: list[Json], request: ModelRequest) -> list[Json]:
        calling = (message for message in messages if message.get("tool_calls"))
        for message, echo in zip(calling, self._echoes(request), strict=False):
            if echo:
                fields, by_call = echo
                calls = zip(message["tool_calls"], by_call, strict=False)
                message.update(fields, tool_calls=[call | signed for call, signed in calls])
        return messages

    def _chat_answer(self, reply: Json, keep: Sequence[str] = _REASONING) -> Answer:
        choices = reply.get("choices")
        if reply.get("error") or not choices or choices[0].get("finish_reason") == "error":
            raise ProviderError("the provider reported an error")
        message = choices[0]["message"]
        text = message.get("content") or message.get("refusal") or ""
        if isinstance(text, list):
            text = "".join(part["text"] for part in text if part["type"] == "text")
        if thought := _THOUGHT.match(text):
            text, keep = text[thought.end() :], (*keep, "content")
        raw = message.get("tool_calls") or []
        calls = [
            _call(c.get("id") or f"call_{n}", c["function"]["name"], c["function"].get("arguments"))
            for n, c in enumerate(raw)
        ]
        echo = self._echo((_only(message, keep), [_only(c, ["extra_content"]) for c in raw]))
        usage = _usage(reply.get("usage"), "prompt_tokens", "completion_tokens")
        return Answer(text, calls, usage, echo, choices[0].get("finish_reason") == "length")


class Gemini(WireFormat):
    def _connect(self) -> Any:
        route = self.route
        client = internal("GeminiNativeClient")
        return client(api_key=route.token(), base_url=route.url, default_headers=route.headers)

    def ask(self, request: ModelRequest) -> Answer:
        reply = self._client.chat.completions.create(
            model=self.route.model,
            messages=self._with_reasoning(request.plain(), request),
            tools=request.functions(),
            max_tokens=request.max_tokens,
            timeout=request.seconds_left(),
        )
        return self._chat_answer(_as_json(reply))


class Converse(WireFormat):
    """Bedrock's own format. Hermes keeps the client."""

    def _connect(self) -> None:
        return None

    def ask(self, request: ModelRequest) -> Answer:
        reply = internal("call_converse")(
            region=self.route.runtime["region"],
            model=self.route.model,
            messages=self._with_reasoning(request.plain(), request),
            tools=request.functions(),
            max_tokens=request.max_tokens,
            guardrail_config=self.route.runtime.get("guardrail_config"),
        )
        return self._chat_answer(_as_json(reply), (*_REASONING, "bedrock_content_blocks"))


class Messages(WireFormat):
    """Anthropic's format, on Bedrock too."""

    def _connect(self) -> Any:
        route = self.route
        if route.provider == "bedrock":
            return internal("build_anthropic_bedrock_client")(route.runtime["region"])
        return internal("build_anthropic_client")(route.key, route.url)

    def ask(self, request: ModelRequest) -> Answer:
        route = self.route
        native = route.provider == "anthropic"
        body = internal("build_anthropic_kwargs")(
            route.model,
            request.plain(),
            request.functions(),
            request.max_tokens,
            None,  # Hermes would raise the cap to make room for thinking.
            is_oauth=native and internal("_is_oauth_token")(route.token()),
            preserve_dots=not (native or route.model.lower().startswith("claude")),
            base_url=route.url,
        )
        self._restore_thinking(body["messages"], request)
        if native and isinstance(system := body.get("system"), str):
            # The tools and the prompt are most of a request, and the same for every guest.
            cached = {"type": "text", "text": system, "cache_control": {"type": "ephemeral"}}
            body["system"] = [cached]
        cap = {"max_tokens": request.max_tokens}
        reply = json.loads(b"".join(self._post("/v1/messages", body, cap, request, {})))
        # Hermes renames tools for a subscription's token.
        sent = zip(body.get("tools", ()), request.tools, strict=False)
        names = {theirs["name"]: ours["name"] for theirs, ours in sent}
        blocks = reply["content"]
        calls = [
            _call(block["id"], names.get(block["name"], block["name"]), block["input"])
            for block in blocks
            if block["type"] == "tool_use"
        ]
        text = "".join(block["text"] for block in blocks if block["type"] == "text")
        usage = None
        if used := reply.get("usage"):
            read = _count(used, "input_tokens") + _count(used, "cache_creation_input_tokens")
            usage = Usage(
                read, _count(used, "cache_read_input_tokens"), _count(used, "output_tokens")
            )
        cut = reply.get("stop_reason") == "max_tokens"
        return Answer(text, calls, usage if any(usage or ()) else None, self._echo(blocks), cut)

    def _restore_thinking(self, converted: list[Json], request: ModelRequest) -> None:
        """Signed thinking must come back in its place among the calls."""
        calling = filter(_tool_uses, converted)
        for theirs, blocks in zip(calling, self._echoes(request), strict=False):
            if blocks:
                uses = iter(_tool_uses(theirs))
                merged = (next(uses, None) if b["type"] == "tool_use" else b for b in blocks)
                theirs["content"] = [b for b in merged if b and b.get("text") != ""]


class Responses(WireFormat):
    """OpenAI's newer format. It is streamed, as Codex takes nothing else, and no cap either."""

    def ask(self, request: ModelRequest) -> Answer:
        route = self.route
        prompts = [m["content"] for m in request.messages if m["role"] == "system"]
        body: Json = {
            "model": route.model,
            "instructions": "\n\n".join(prompts),
            "input": [item for message in request.messages for item in self._items(message)],
            "store": False,
        }
        if tools := [{"type": "function", **tool, "strict": False} for tool in request.tools]:
            if route.at("x.ai"):  # it refuses these words in a schema
                tools, _ = internal("strip_pattern_and_format")(deepcopy(tools))
                tools, _ = internal("strip_slash_enum")(tools)
            body["tools"] = tools
        if not route.at("githubcopilot.com"):
            body["include"] = ["reasoning.encrypted_content"]
        if route.reasoning:
            body["reasoning"] = {"effort": route.reasoning.get("effort", "none")}
        fixed: Json = {"stream": True}
        capped = route.provider != "openai-codex" and not route.at("chatgpt.com")
        if capped:
            fixed["max_output_tokens"] = request.max_tokens
        with closing(self._post("/responses", body, fixed, request, self._bearer())) as pieces:
            return self._read(_events(pieces), request, capped)

    def _items(self, message: Json) -> Iterator[Json]:
        if message["role"] == "tool":
            output = {"call_id": message["tool_call_id"], "output": message["content"]}
            yield {"type": "function_call_output", **output}
        elif message["role"] != "system":
            yield from self._echoed(message) or ()
            if message.get("content"):
                yield {"role": message["role"], "content": message["content"]}
            for call in message.get("tool_calls") or ():
                yield {"type": "function_call", "call_id": call["id"], **call["function"]}

    def _read(self, events: Iterator[Json], request: ModelRequest, capped: bool) -> Answer:
        items: list[Json] = []
        text: list[str] = []
        written = 0
        for event in events:
            kind = event.get("type", "")
            if kind.endswith(".delta"):
                written += tokens_in(event["delta"])
                if kind == "response.output_text.delta":
                    text.append(event["delta"])
                if not capped and written > request.max_tokens:
                    return Answer("".join(text), usage=request.estimate(written), cut=True)
            elif kind == "response.output_item.done":
                items.append(event["item"])
            elif kind in ("response.completed", "response.incomplete"):
                next(events, None)  # A connection is kept only if it was read to the end.
                return self._answer(items, "".join(text), event["response"])
            elif kind in ("response.failed", "error"):
                raise ProviderError("the provider reported an error")
        raise ProviderError("the reply broke off")

    def _answer(self, items: list[Json], streamed: str, response: Json) -> Answer:
        items = items or response.get("output") or []
        parts = [part for item in items if item["type"] == "message" for part in item["content"]]
        text = "".join(part.get("text") or part.get("refusal") or "" for part in parts)
        calls = [
            _call(item["call_id"], item["name"], item["arguments"])
            for item in items
            if item["type"] == "function_call"
        ]
        # Nothing is stored at the provider, so it could not look an item's id up.
        thoughts = [
            _only(item, ["type", "encrypted_content"]) | {"summary": item.get("summary") or []}
            for item in items
            if item["type"] == "reasoning" and item.get("encrypted_content")
        ]
        usage = _usage(response.get("usage"), "input_tokens", "output_tokens")
        cut = response.get("status") == "incomplete"
        return Answer(text or streamed, calls, usage, self._echo(thoughts), cut)


WIRES: dict[str, type[WireFormat]] = {
    "chat_completions": WireFormat,
    "anthropic_messages": Messages,
    "codex_responses": Responses,
    "bedrock_converse": Converse,
    "gemini": Gemini,
}


def tokens_in(text: str) -> int:
    """A guess, at the usual four bytes to a token."""
    return max(1, len(text.encode(errors="replace")) // 4)


def _events(pieces: Iterator[bytes]) -> Iterator[Json]:
    line = bytearray()
    for piece in pieces:
        *ends, rest = piece.split(b"\n")
        for end in ends:
            line += end
            if line.startswith(b"data:") and (data := line[5:].strip()).startswith(b"{"):
                yield json.loads(data)
            line.clear()
        line += rest


def _usage(used: Json | None, read_key: str, written_key: str) -> Usage | None:
    if not used or not (read := _count(used, read_key)):
        return None
    details = used.get(f"{read_key}_details") or {}
    names = ("cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens")
    cached = min(read, max(_count(each, name) for each in (details, used) for name in names))
    # Some providers count reasoning in the total alone.
    written = max(_count(used, written_key), _count(used, "total_tokens") - read)
    return Usage(read - cached, cached, written)


def _count(used: Json, name: str) -> int:
    return max(0, int(used.get(name) or 0))


def _call(call_id: str, name: str, arguments: object) -> ToolCall:
    text = arguments if isinstance(arguments, str) else json.dumps(arguments or {})
    return ToolCall(str(call_id), str(name), text or "{}")


def _only(fields: Json, names: Sequence[str]) -> Json:
    return {name: fields[name] for name in names if fields.get(name) is not None}


def _tool_uses(message: Json) -> list[Json]:
    blocks = message["content"] if isinstance(message["content"], list) else []
    return [block for block in blocks if block.get("type") == "tool_use"]


def _as_json(reply: object) -> Json:
    """Hermes gives some replies as objects in the shape of Chat Completions."""
    tree: Json = json.loads(json.dumps(reply, default=vars))
    return tree
