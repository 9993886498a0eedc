-- The script with which workers of release 0.1.0 take turns. Frozen: do not edit.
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
