"""One pace for a fleet: a host's turn is a lease in Redis, timed by Redis's clock alone."""

import math
from collections.abc import Callable
from functools import partial

from .._crawl.turns import Turns
from .link import KEYS, LEASE, Link

# One script, so that each step is atomic. While a turn is held, `last` is the lease's end:
# if the holder dies, the delay then runs from there. Workers that wait stand in `line` with
# the time by which they will ask again, and lose their place if they do not. None is sent away
# for longer than a lease, which bounds what a dead one's place can cost.
_SCRIPT = """
local action, me = ARGV[1], ARGV[2]
local delay, grace = tonumber(ARGV[3]), tonumber(ARGV[4])
local lease, remember = tonumber(ARGV[5]), tonumber(ARGV[6])
local shortest_wait = 20  -- all times are in ms
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local ok, turn = pcall(function()
  local stored = cjson.decode(redis.call('GET', KEYS[1]))
  local line = {}
  for _, place in ipairs(stored.line) do
    local leaves = action == 'withdraw' and place[1] == me
    if place[2] >= now and not leaves then line[#line + 1] = place end
  end
  return {last = stored.last + 0, before = stored.before + 0, delay = stored.delay + 0,
          holder = stored.holder, line = line}
end)
if not ok then turn = {last = 0, before = 0, delay = 0, line = {}} end
if turn.holder and turn.last <= now then turn.holder = nil end

local wait = 0
if action == 'take' and turn.holder ~= me then
  local gap = math.max(delay, turn.delay)
  turn.delay = gap
  local at = #turn.line + 1
  for index, place in ipairs(turn.line) do
    if place[1] == me then at = index end
  end
  wait = turn.holder and math.max(gap, shortest_wait) or math.max(turn.last + gap - now, 0)
  if at > 1 then wait = math.max(wait + (at - 1) * gap, shortest_wait) end
  wait = math.min(wait, lease)
  if wait > 0 then
    turn.line[at] = {me, now + wait + grace}
  else
    table.remove(turn.line, 1)
    turn.holder, turn.before, turn.last = me, turn.last, now + lease
  end
elseif turn.holder == me then
  if action == 'take' or action == 'renew' then
    turn.last = now + lease
  elseif action == 'used' then
    turn.holder, turn.last = nil, now + 1
    if delay > 0 then turn.delay = delay end
  else
    turn.holder, turn.last = nil, turn.before
  end
elseif action == 'used' then
  -- The lease was lost, but the request did arrive.
  turn.last, turn.before = math.max(turn.last, now + 1), now + 1
end
local keep = math.max(turn.last - now, 0) + math.max(remember, turn.delay, wait) + 1000
redis.call('SET', KEYS[1], cjson.encode(turn), 'PX', keep)
return wait
"""

_GRACE = 0.5  # how late a worker may be and keep its place in line


def _ms(seconds: float) -> int:
    return math.ceil(seconds * 1000)


class SharedTurns(Turns):
    """The process's own turns come first, and are all that is left while Redis is away."""

    shared = True

    def __init__(self, link: Link, longest_delay: float, clock: Callable[[], float]) -> None:
        super().__init__(clock)
        self._link = link
        self._longest_delay = longest_delay
        self._in_line: dict[str, tuple[float, float]] = {}  # host: when we are due, our grace
        self._script = link.client.register_script(_SCRIPT)

    def _run(self, action: str, host: str, delay: float, grace: float = 0) -> int:
        times = map(_ms, (delay, grace, LEASE, self._longest_delay))
        return int(self._script([f"{KEYS}turn:{host}"], [action, self._link.worker, *times]))

    async def take(self, host: str, delay: float) -> float:
        if wait := await super().take(host, delay):
            return wait
        asked = self._clock()
        # A busy process that keeps coming late would never be served, so it asks for more grace.
        due, grace = self._in_line.pop(host, (asked, _GRACE))
        grace = min(max(grace, asked - due + _GRACE), LEASE / 2)
        wait = (await self._link.call(self._run, "take", host, delay, grace) or 0) / 1000
        if not wait and self._clock() - asked > LEASE / 2:
            wait = 0.001  # this process stalled, and the lease may be over
        if wait:
            self._in_line[host] = asked + wait, grace
            await super().give_back(host, delay, used=False)
        else:
            self._link.hold(host, partial(self._run, "renew", host, delay))
        return wait

    async def give_back(self, host: str, delay: float, used: bool) -> None:
        self._link.let_go(host)
        await super().give_back(host, delay, used)
        await self._link.call(self._run, "used" if used else "unused", host, delay)

    async def withdraw(self, host: str) -> None:
        if self._in_line.pop(host, None):
            await self._link.call(self._run, "withdraw", host, 0)
