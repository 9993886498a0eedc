"""The Lua script that runs each store call atomically, timed by Redis's clock alone.

All calls are steps of one script, so that a server that has lost it runs no part of a batch.
ARGV holds the step's name, the worker's id, and then the step's own arguments. Times are in ms.
"""

from ..._core.copies import SHORTEST_MAX_AGE
from ..protocol import KEEP_COPY, KEEP_OUTAGE, LEASE, NEARLY_DUE, SHORTEST_WAIT

# A record dated further ahead than this shows that the server's clock has stepped back.
CLOCK_SLACK = 1.0

_CONSTANTS = f"""
local CLOCK_SLACK, LEASE = {CLOCK_SLACK * 1000:.0f}, {LEASE * 1000:.0f}
local KEEP_COPY, KEEP_OUTAGE = {KEEP_COPY * 1000:.0f}, {KEEP_OUTAGE * 1000:.0f}
local NEARLY_DUE, SHORTEST_WAIT = {NEARLY_DUE * 1000:.0f}, {SHORTEST_WAIT * 1000:.0f}
local SHORTEST_MAX_AGE = {SHORTEST_MAX_AGE * 1000:.0f}
"""

_STEPS = """
local step, me = {}, ARGV[2]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- Unlike GET, MGET takes a key of another type for a missing one.
local function get(...) return unpack(redis.call('MGET', ...)) end
local function integer(number) return string.format('%.0f', number) end

-- Return what `read` makes of a record's first line, or nil if that is missing or unreadable.
local function parse(record, read)
  if not record then return nil end
  local head = string.sub(record, 1, (string.find(record, '\\n', 1, true) or 0) - 1)
  local ok, result = pcall(function() return read(cjson.decode(head)) end)
  if ok then return result end
end

-- Runs each command that a step uses, since an ACL may forbid any of them. It leaves no key.
function step.probe()
  local key = KEYS[1]
  for _, command in ipairs({
    {'SET', key, 1, 'PX', 1}, {'MGET', key}, {'PTTL', key}, {'PEXPIRE', key, 1}, {'DEL', key},
    {'ZRANGE', key, 0, 0}, {'ZRANGEBYSCORE', key, 0, 0}, {'ZREM', key, 1},
    {'ZADD', key, 'XX', 0, 1},
  }) do
    local reply = redis.pcall(unpack(command))
    if type(reply) == 'table' and reply.err then
      return redis.error_reply(reply.err .. ' (' .. command[1] .. ')')
    end
  end
end

-- KEYS: copy, outage and previous copy; the same in version 1, for any agent; fetch.
-- `bad_*` is the SHA-1 of a record that the worker could not read.
function step.look_up(ttl, bad_copy, bad_outage)
  local copy, outage, previous, claimant = get(KEYS[1], KEYS[2], KEYS[3], KEYS[7])
  previous = previous or get(KEYS[6])
  if not copy then copy, outage = get(KEYS[4]), outage or get(KEYS[5]) end
  if copy and bad_copy ~= '' and redis.sha1hex(copy) == bad_copy then copy = false end
  if outage and bad_outage ~= '' and redis.sha1hex(outage) == bad_outage then outage = false end
  local fresh = parse(copy, function(head)
    local age, lifetime = now - head.fetched * 1000, tonumber(ttl)
    if head.max_age ~= cjson.null then
      lifetime = math.min(lifetime, math.max(head.max_age * 1000, SHORTEST_MAX_AGE))
    end
    return age > -CLOCK_SLACK and math.max(age, 0) < lifetime
  end)
  local waiting = parse(outage, function(head)
    return now - head.since * 1000 > -CLOCK_SLACK and head['until'] * 1000 - now > NEARLY_DUE
  end)
  local claimed = 0
  if not fresh and not waiting then
    if not claimant or claimant == me then
      redis.call('SET', KEYS[7], me, 'PX', LEASE)
      claimed = 1
    elseif redis.call('PTTL', KEYS[7]) > LEASE then  -- the clock has stepped back
      redis.call('PEXPIRE', KEYS[7], LEASE)
    end
  end
  return {now, claimed, copy or '', outage or '', previous or ''}
end

-- KEYS: copy, and any outage that it ends.
-- The server writes the record's times, and the worker gives the `rest`.
function step.save_copy(age, rest)
  local start = string.format('{"v":2,"fetched":%.3f,', (now - age) / 1000)
  redis.call('SET', KEYS[1], start .. rest, 'PX', KEEP_COPY)
  if KEYS[2] then redis.call('DEL', KEYS[2]) end
end

function step.save_outage(age, retry_in, rest)
  local since, retry = (now - age) / 1000, (now + retry_in) / 1000
  local start = string.format('{"v":2,"since":%.3f,"until":%.3f,', since, retry)
  redis.call('SET', KEYS[1], start .. rest, 'PX', integer(math.max(retry_in, 0) + KEEP_OUTAGE))
end

-- A span of 0 deletes the key.
function step.extend_claim(span)
  return get(KEYS[1]) == me and redis.call('PEXPIRE', KEYS[1], span) or 0
end

-- KEYS: pause, pauses, pause_ends. The two sorted sets hold the record of every running pause.
local function start_pause(host, worker, span, replaced)
  -- Workers poll for ranks above the last that they saw. A rank is the time in microseconds,
  -- so that ranks go on rising after the set has expired.
  local top = redis.call('ZRANGE', KEYS[2], -1, -1, 'WITHSCORES')[2]
  local rank = math.max(time[1] * 1000000 + time[2], (top or 0) + 1)
  local record = cjson.encode({host = host, worker = worker, start = now, finish = now + span})
  local ended = redis.call('ZRANGEBYSCORE', KEYS[3], '-inf', integer(now), 'LIMIT', 0, 100)
  if replaced then ended[#ended + 1] = replaced end
  redis.call('SET', KEYS[1], record, 'PX', integer(span))
  for key, score in pairs({[KEYS[2]] = rank, [KEYS[3]] = now + span}) do
    if #ended > 0 then redis.call('ZREM', key, unpack(ended)) end
    redis.call('ZADD', key, integer(score), record)
    if redis.call('PTTL', key) < span then redis.call('PEXPIRE', key, integer(span)) end
  end
end

local function pause_left(record)
  return parse(record, function(pause)
    local left = pause.finish - math.max(now, pause.start)
    if pause.start > now + CLOCK_SLACK then  -- the clock has stepped back: run it from now
      start_pause(pause.host, pause.worker, left, record)
    end
    return math.max(left, 0)
  end) or 0
end

function step.announce_pause(host, span)
  if tonumber(span) > pause_left(get(KEYS[1])) then
    start_pause(host, me, tonumber(span), get(KEYS[1]))
  end
end

-- KEYS: pause, pauses, pause_ends, and then whatever else is to go.
function step.clear()
  local pause = get(KEYS[1])
  if pause then
    redis.call('ZREM', KEYS[2], pause)
    redis.call('ZREM', KEYS[3], pause)
  end
  redis.call('DEL', KEYS[1], unpack(KEYS, 4))
end

-- sqlite/turns.py explains a turn's fields and rules.
local function read_turn(record)
  local turn = parse(record, function(stored)
    -- If the clock has stepped back, stored times lie too far ahead, so each is capped.
    local line = {}
    for _, place in ipairs(stored.line) do
      if place[2] >= now then line[#line + 1] = {place[1], math.min(place[2], now + 2 * LEASE)} end
    end
    return {last = math.min(stored.last, now + (stored.holder and LEASE or 1)),
            before = math.min(stored.before, now + 1), delay = stored.delay + 0,
            holder = stored.holder, line = line}
  end) or {last = 0, before = 0, delay = 0, line = {}}
  if turn.last <= now then turn.holder = nil end
  return turn
end

local function write_turn(key, turn, longest_delay, wait)
  local keep = math.max(turn.last - now, 0) + math.max(longest_delay, turn.delay, wait or 0) + 1000
  redis.call('SET', key, cjson.encode(turn), 'PX', integer(keep))
end

local function my_place(turn)
  for index, place in ipairs(turn.line) do
    if place[1] == me then return index end
  end
  return #turn.line + 1
end

-- KEYS: pause, pauses, pause_ends, turn.
function step.take_turn(longest_delay, delay, grace, longest_pause)
  local pause_record, turn_record = get(KEYS[1], KEYS[4])
  local pause, turn, wait = pause_left(pause_record), read_turn(turn_record), 0
  if pause > tonumber(longest_pause) then pause = 0 end
  if turn.holder == me and pause == 0 then  -- the reply to our last request was lost
    turn.last = now + LEASE
  else
    if turn.holder == me then turn.holder, turn.last = nil, now + 1 end
    local gap, at = math.max(delay, turn.delay), my_place(turn)
    turn.delay = gap
    wait = math.max(turn.holder and math.max(gap, SHORTEST_WAIT) or turn.last + gap - now, pause)
    if at > 1 then wait = math.max(wait + (at - 1) * gap, SHORTEST_WAIT) end
    wait = math.min(wait, LEASE)
    if wait > 0 then
      turn.line[at] = {me, now + wait + math.min(grace, LEASE)}
    else
      table.remove(turn.line, 1)
      turn.holder, turn.before, turn.last = me, turn.last, now + LEASE
    end
  end
  write_turn(KEYS[4], turn, longest_delay, wait)
  return wait
end

function step.renew_turn(longest_delay)
  local turn = read_turn(get(KEYS[1]))
  if turn.holder ~= me then return 0 end
  turn.last = now + LEASE
  write_turn(KEYS[1], turn, longest_delay)
  return 1
end

function step.give_back_turn(longest_delay, delay, used)
  local turn = read_turn(get(KEYS[1]))
  local sent = now + 1  -- `now` is rounded down
  delay, used = tonumber(delay), used == '1'
  if turn.holder == me then
    turn.holder, turn.last = nil, used and sent or turn.before
    if used and delay > 0 then turn.delay = delay end
  elseif used then
    turn.last, turn.before = math.max(turn.last, sent), sent
    turn.delay = math.max(turn.delay, delay)
  end
  write_turn(KEYS[1], turn, longest_delay)
end

function step.leave_line(longest_delay)
  local turn = read_turn(get(KEYS[1]))
  if table.remove(turn.line, my_place(turn)) then write_turn(KEYS[1], turn, longest_delay) end
end

return step[ARGV[1]](unpack(ARGV, 3)) or 0
"""

SCRIPT = _CONSTANTS + _STEPS
