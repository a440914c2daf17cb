"""Counters on Valkey or Redis, for several processes and machines."""

import logging
import threading
import time
from collections.abc import Sequence
from importlib.util import find_spec
from queue import Empty, SimpleQueue
from typing import Any

from ...base import forks
from ...sandbox import descriptors
from ..budgets import Counter
from .file import SLOTS, Slot
from .memory import Full

PREFIX = "hermes-gensyn-delphi:v1"
TIMEOUT = 0.5  # for one exchange, with name look-up and connecting
PAUSE = 1.0  # after a slow failure, calls are answered at once for this long
MAX_PENDING = 64

_log = logging.getLogger("hermes_gensyn_delphi.quota")

# Each counter is a hash from the time at which a slot expires to what was spent in it. The time is
# the server's, so machines whose clocks differ still share one window.
#
# ARGV holds the action, the amount, a deadline, the number of slots in a window, and then a limit
# and a span for each key. The reply is the time and then the action's figures.
_SCRIPT = """
local clock = redis.call('time')
local now = clock[1] + clock[2] / 1e6
local action, amount, deadline, count = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[4]
local reply = {tostring(now)}
if deadline > 0 and now > deadline then return reply end

local function put(key, ends, sum)
  redis.call('hincrby', key, string.format('%.3f', ends), string.format('%d', sum))
end

local function read(key, span)
  -- Earlier releases kept a list, with the time of each request.
  if redis.call('type', key).ok == 'list' then
    local times, grain = redis.call('lrange', key, 0, -1), span / count
    redis.call('del', key)
    for _, at in ipairs(times) do put(key, math.ceil(at / grain) * grain + span, 1) end
    redis.call('expire', key, span)
  end
  local fields, slots = redis.call('hgetall', key), {}
  for i = 1, #fields, 2 do
    local ends, sum = tonumber(fields[i]), tonumber(fields[i + 1])
    if ends <= now then
      redis.call('hdel', key, fields[i])
    elseif ends > now + span + 0.001 then
      -- The clock has stepped back. Left there, this slot would stay for longer than a window.
      redis.call('hdel', key, fields[i])
      put(key, now + span, sum)
      redis.call('expire', key, span)
      return read(key, span)
    else
      slots[#slots + 1] = {ends = ends, sum = sum, field = fields[i]}
    end
  end
  table.sort(slots, function(a, b) return a.ends < b.ends end)
  return slots
end

local function add(key, span, slots)
  local last, grain, sum = slots[#slots], span / count, amount
  if last and math.floor(last.ends / grain) == math.floor((now + span) / grain) then
    redis.call('hdel', key, last.field)
    sum = sum + last.sum
  end
  put(key, now + span, sum)
  redis.call('expire', key, span)
end

local function give_back(key, slots)
  local left = -amount
  for i = #slots, 1, -1 do
    if left == 0 then break end
    local part = math.min(left, slots[i].sum)
    redis.call('hincrby', key, slots[i].field, string.format('%d', -part))
    left = left - part
  end
end

local windows, room = {}, true
for i, key in ipairs(KEYS) do
  local limit, span = tonumber(ARGV[2 * i + 3]), tonumber(ARGV[2 * i + 4])
  local slots, used, wait = read(key, span), 0, 0
  for _, slot in ipairs(slots) do used = used + slot.sum end
  if action == 'slots' then
    for _, slot in ipairs(slots) do
      table.insert(reply, tostring(now + span - slot.ends))
      table.insert(reply, slot.sum)
    end
  elseif action == 'used' or action == 'add' then
    table.insert(reply, used)
  else
    for _, slot in ipairs(slots) do
      if used + amount <= limit then break end
      used, wait = used - slot.sum, slot.ends - now
    end
    if amount > limit then wait = span end
    room = room and wait == 0
    table.insert(reply, tostring(wait))
  end
  windows[i] = {span, slots}
end
if action == 'add' or (action == 'reserve' and room) then
  for i, key in ipairs(KEYS) do
    if amount < 0 then give_back(key, windows[i][2]) else add(key, unpack(windows[i])) end
  end
end
return reply
"""


def client_installed() -> bool:
    return find_spec("valkey") is not None


class SharedStore:
    """Every method answers within `TIMEOUT`, or raises `ConnectionError` with a fixed cause."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._pending = threading.BoundedSemaphore(MAX_PENDING)
        self._down: tuple[float, str] | None = None  # when to try again, and why it failed
        self._clock_offset: float | None = None  # the server's time less our monotonic time
        self._script: Any = None
        try:
            self._script = _connect(url)
        except Exception as error:  # no client library, or a URL that it refuses
            descriptors.reraise(error)

    def reserve(self, counters: Sequence[Counter], amount: int, charge: bool = True) -> Full | None:
        waits = self._ask("reserve" if charge else "check", counters, amount)
        full = max(map(Full, counters, waits), key=lambda full: full.wait)
        return full if full.wait else None

    def add(self, counters: Sequence[Counter], amount: int) -> None:
        """Counts what is already spent, whatever the limits. A negative amount is given back."""
        self._ask("add", counters, amount)

    def used(self, counters: Sequence[Counter]) -> list[int]:
        return [int(figure) for figure in self._ask("used", counters)]

    def slots(self, counter: Counter) -> list[Slot]:
        figures = self._ask("slots", [counter])
        return list(map(Slot, figures[::2], map(int, figures[1::2])))

    def close(self) -> None:
        if self._script:
            self._script.registered_client.connection_pool.disconnect(inuse_connections=False)

    def _ask(self, action: str, counters: Sequence[Counter], amount: int = 0) -> list[float]:
        down, started = self._down, time.monotonic()
        if down and started < down[0]:
            raise ConnectionError(down[1])
        answer = self._exchange(action, counters, amount)
        if isinstance(answer, str):
            if not self._down:
                _log.warning("The quota store is down (%s). Only the owner is served.", answer)
            now = time.monotonic()
            self._down = (now + PAUSE if now - started > TIMEOUT / 2 else now, answer)
            raise ConnectionError(answer)
        if down:
            _log.warning("The quota store is back.")
            self._down = None
        return answer

    def _exchange(self, action: str, counters: Sequence[Counter], amount: int) -> list[float] | str:
        if self._script is None:
            return "an unusable URL" if client_installed() else "no client library"
        if not self._pending.acquire(timeout=TIMEOUT / 5):
            return "too many unanswered requests"
        # A stalled server runs the script later, when the caller has long been refused. The
        # deadline keeps it from charging them.
        offset = self._clock_offset
        deadline = 0 if offset is None else time.monotonic() + TIMEOUT + offset
        keys = [f"{PREFIX}:{c.level}:{c.span}:{c.name}" for c in counters]
        limits = (figure for c in counters for figure in (c.limit, c.span))
        answers: SimpleQueue[list[float] | str | Exception] = SimpleQueue()

        def run() -> None:
            try:
                now, *figures = self._script(keys, [action, amount, deadline, SLOTS, *limits])
                self._clock_offset = float(now) - time.monotonic()
                is_late = 0 < deadline < float(now)
                answers.put("a late answer" if is_late else [float(x) for x in figures])
            except Exception as error:
                answers.put(error)
            finally:
                self._pending.release()

        # Socket timeouts bound neither a name look-up nor a server that drips, so a thread waits.
        threading.Thread(target=run, name="delphi-quota", daemon=True).start()
        try:
            answer = answers.get(timeout=TIMEOUT)
        except Empty:
            return "no answer in time"
        if isinstance(answer, Exception):
            descriptors.reraise(answer)
            return type(answer).__name__  # Its text can hold the URL.
        return answer


def _connect(url: str) -> Any:
    """Opens no socket yet. Valkey's client speaks to Redis too."""
    from valkey import Valkey

    scheme, colon, rest = url.partition(":")
    url = f"unix{colon}{rest}" if scheme.endswith("+unix") else url
    client: Any = Valkey.from_url(url, socket_timeout=TIMEOUT, socket_connect_timeout=TIMEOUT)

    class Private(client.connection_pool.connection_class):  # type: ignore[misc]
        def _connect(self) -> Any:
            return forks.private(super()._connect())

    client.connection_pool.connection_class = Private
    return client.register_script(_SCRIPT)
