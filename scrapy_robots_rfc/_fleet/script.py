"""The Lua script that makes each change to a job atomically, timed by Redis's clock alone.

KEYS[1] is SCHEDULER_QUEUE_KEY, where scrapy-redis's default queue keeps a job. ARGV holds the
step's name, the worker's id, and then the step's own arguments. Times are in ms. Every step is safe
to repeat, since a reply may be lost. A worker *reserves* a host or an origin so that no other takes
its requests. Our keys begin with KEYS[1] and ":rfc1:", for version 1:

    hosts             sorted set: each host, by when it is due, which is "inf" while it is reserved
    host:<host>       hash: each of its origins, and "" or the worker that has reserved that origin
    origin:<origin>   sorted set: each request as its id and its data, by negated priority
    unpaced           set: the hosts that may give out any number of requests at once
    workers           sorted set: those that have a request or a host, by the end of their lease
    lent:<worker>     hash: by id, a line of JSON (host, origin, score) and then the data
    held:<worker>     set: the hosts that it has reserved, or of which it has reserved an origin
    size              how many requests are queued or lent
    heard             when any worker last made an exchange
    mover             the worker that is taking over scrapy-redis's default queue; it expires
    unloadable        sorted set: requests that could not be loaded, as the default queue has them

Version 2 keeps those keys, ends each worker's id with ":2", and adds these after ":rfc2:":

    marks             hash: by the id of a lent request, "waiting", or why it must not be repeated
    deaths            hash: by id, how many workers have died with that request in progress, or -1
                      if one of version 1 has
    aside             hash: by id, a line of JSON (host, origin, score, reason, time), then the data
    untold            set: the ids in `aside` that no worker has logged yet
    pushed:<worker>   the id of the last request that it stored and must not store twice; it expires
"""

from .._stores.protocol import LEASE

ASIDE = ":rfc2:aside"
# A request runs alone once this many workers have died with it. If that kills one more, the request
# is set aside.
ALONE_AFTER = 2

_CONSTANTS = f"""
local LEASE = {LEASE * 1000:.0f}  -- a worker that is silent for this long counts as dead
local SILENCE = 5000  -- a worker that is well calls more often than this
local ID_LENGTH = 24
local ALONE_AFTER, ASIDE = {ALONE_AFTER}, KEYS[1] .. '{ASIDE}'
local KEEP_PUSHED = 7 * 86400 * 1000
"""

_STEPS = """
local step, me, call = {}, ARGV[2], redis.call
local time = call('TIME')
local now = time[1] * 1000 + time[2] / 1000

local DEFAULT_QUEUE, PREFIX = KEYS[1], KEYS[1] .. ':rfc1:'
local HOSTS, UNPACED, WORKERS = PREFIX .. 'hosts', PREFIX .. 'unpaced', PREFIX .. 'workers'
local SIZE, HEARD, UNLOADABLE = PREFIX .. 'size', PREFIX .. 'heard', PREFIX .. 'unloadable'
local MOVER = PREFIX .. 'mover'
local PREFIX_2 = KEYS[1] .. ':rfc2:'
local MARKS, DEATHS, UNTOLD = PREFIX_2 .. 'marks', PREFIX_2 .. 'deaths', PREFIX_2 .. 'untold'
local function pushed_by(worker) return PREFIX_2 .. 'pushed:' .. worker end
local function origins_of(host) return PREFIX .. 'host:' .. host end
local function queue_of(origin) return PREFIX .. 'origin:' .. origin end
local function lent_to(worker) return PREFIX .. 'lent:' .. worker end
local function reserved_by(worker) return PREFIX .. 'held:' .. worker end

-- Return in how long a host is due, or -1 for a host that is reserved, or for none.
local function wait_for(score)
  if not score or score == 'inf' then return -1 end
  return math.max(math.ceil(score - now), 0)
end

-- Queue a request, and return when its host is due. A request for a new origin makes a reserved
-- host due, since that host may be reserved only because its other origins wait for robots.txt.
local function add(id, host, origin, score, data)
  call('INCRBY', SIZE, call('ZADD', queue_of(origin), score, id .. data))
  local is_new, due = call('HSETNX', origins_of(host), origin, '') == 1, call('ZSCORE', HOSTS, host)
  if due and not (is_new and due == 'inf') then return due end
  call('ZADD', HOSTS, now, host)
  return now
end

local function reserve(host)
  call('ZADD', HOSTS, 'inf', host)
  call('SADD', reserved_by(me), host)
  call('SREM', UNPACED, host)
end

-- Let a host give out requests after `wait`, except for the origins that the worker has `kept`.
local function release(worker, host, wait, kept)
  call('ZADD', HOSTS, now + wait, host)
  if #kept > 0 then
    call('SADD', reserved_by(worker), host)
  elseif call('SREM', reserved_by(worker), host) == 0 then
    return  -- the worker had reserved neither the host nor any of its origins
  end
  local origins = call('HGETALL', origins_of(host))
  for at = 1, #origins, 2 do
    if origins[at + 1] == worker then call('HSET', origins_of(host), origins[at], '') end
  end
  for _, origin in ipairs(kept) do call('HSET', origins_of(host), origin, worker) end
end

local function forget(host)
  call('ZREM', HOSTS, host)
  call('SREM', UNPACED, host)
end

-- Return the host, origin, score and data in the record of a request that is lent or set aside.
local function read(record)
  local cut = string.find(record, '\\n', 1, true)
  local head = cjson.decode(string.sub(record, 1, cut - 1))
  return head[1], head[2], head[3], string.sub(record, cut + 1)
end

-- Remove a request that was lent to a worker. Return what `add` needs, if it still was lent.
local function end_loan(worker, id)
  local record = call('HGET', lent_to(worker), id)
  if not record then return nil end
  call('HDEL', lent_to(worker), id)
  call('HDEL', MARKS, id)
  call('DECR', SIZE)
  return read(record)
end

local function set_aside(id, reason, host, origin, score, data)
  if not host then return end
  local head = cjson.encode({host, origin, score, reason, tonumber(time[1])})
  call('HSET', ASIDE, id, head .. '\\n' .. data)
  call('SADD', UNTOLD, id)
  call('HDEL', DEATHS, id)
end

local function finish(id)
  if call('HDEL', lent_to(me), id) == 1 then
    call('DECR', SIZE)
    call('HDEL', MARKS, id)
    call('HDEL', DEATHS, id)
  elseif call('HDEL', ASIDE, id) == 1 then  -- this worker was taken for dead, but knows its fate
    call('SREM', UNTOLD, id)
  end
end

-- Queue a lent request again. It keeps its id, and so its place in its host's queue.
local function give_back(worker, id)
  local host, origin, score, data = end_loan(worker, id)
  if not host then return end
  add(id, host, origin, score, data)
  if call('SISMEMBER', reserved_by(worker), host) == 1 then release(worker, host, 0, {}) end
end

-- Take back all the requests and hosts of a worker that has left or died.
local function dismiss(worker, has_died)
  call('ZREM', WORKERS, worker)
  local ids = call('HKEYS', lent_to(worker))
  for _, id in ipairs(ids) do
    local mark, deaths = call('HGET', MARKS, id), tonumber(call('HGET', DEATHS, id)) or 0
    local is_suspect = has_died and not mark
    if mark and mark ~= 'waiting' then
      set_aside(id, mark, end_loan(worker, id))
    elseif is_suspect and deaths >= ALONE_AFTER and #ids == 1 then
      set_aside(id, 'crashes', end_loan(worker, id))
    else
      give_back(worker, id)
      if is_suspect then call('HSET', DEATHS, id, math.abs(deaths) + 1) end
      -- Version 1 did not mark what it had sent. The next worker can read the request's method.
      if string.sub(worker, -2) ~= ':2' then call('HSET', DEATHS, id, -1) end
    end
  end
  for _, host in ipairs(call('SMEMBERS', reserved_by(worker))) do release(worker, host, 0, {}) end
end

-- If no worker at all has been heard for a while, this server may have been away or frozen. Then
-- living workers could not renew their leases, so they all get more time first.
local function dismiss_a_dead_worker()
  if now > tonumber(call('GETSET', HEARD, now) or now) + SILENCE then
    for _, worker in ipairs(call('ZRANGEBYSCORE', WORKERS, '-inf', now + SILENCE)) do
      call('ZADD', WORKERS, now + SILENCE, worker)
    end
  end
  local dead = call('ZRANGEBYSCORE', WORKERS, '-inf', now, 'LIMIT', 0, 1)[1]
  if dead then dismiss(dead, true) end
end

-- Return the origin, score and member of a host's best request, among its unreserved origins.
local function first_of(host)
  local origins, best, score, member = call('HGETALL', origins_of(host))
  for at = 1, #origins, 2 do
    if origins[at + 1] == '' then
      local first = call('ZRANGE', queue_of(origins[at]), 0, 0, 'WITHSCORES')
      if #first == 0 then
        call('HDEL', origins_of(host), origins[at])
      elseif not best or tonumber(first[2]) < tonumber(score)
        or (first[2] == score and first[1] < member) then
        best, score, member = origins[at], first[2], first[1]
      end
    end
  end
  return best, score, member
end

-- Take the first request of an origin, which is `member`. Return the fields of `Taken` in job.py.
local function take_first(host, origin, score, member, as_loan, is_reserved)
  call('ZREMRANGEBYRANK', queue_of(origin), 0, 0)
  local id, data = string.sub(member, 1, ID_LENGTH), string.sub(member, ID_LENGTH + 1)
  if as_loan then
    call('HSET', lent_to(me), id, cjson.encode({host, origin, score}) .. '\\n' .. data)
  else
    call('DECR', SIZE)
    call('HDEL', DEATHS, id)
  end
  local backlog, deaths = call('ZCARD', queue_of(origin)), tonumber(call('HGET', DEATHS, id))
  return {id, host, data, is_reserved and 1 or 0, backlog, deaths or 0}
end

-- Take requests from the hosts that have been due for longest. As in Scrapy's own queue, the host
-- with the fewest downloads goes first, so that a slow one does not get all of a worker's places.
local function take(wanted, downloads, as_loan)
  local due = call('ZRANGEBYSCORE', HOSTS, '-inf', now, 'LIMIT', 0, wanted + 32)  -- some to spare
  local taken = {}
  while #taken < wanted and #due > 0 do
    local best = 1
    for at, host in ipairs(due) do
      if (downloads[host] or 0) < (downloads[due[best]] or 0) then best = at end
    end
    local host = table.remove(due, best)
    local origin, score, member = first_of(host)
    if not origin and call('EXISTS', origins_of(host)) == 1 then
      call('ZADD', HOSTS, 'inf', host)  -- until one of its origins is released
    elseif not origin then
      forget(host)
    else
      local is_reserved = as_loan and call('SISMEMBER', UNPACED, host) == 0
      taken[#taken + 1] = take_first(host, origin, score, member, as_loan, is_reserved)
      if is_reserved then
        reserve(host)
      else
        call('ZADD', HOSTS, now, host)
        downloads[host], due[#due + 1] = (downloads[host] or 0) + 1, host
      end
    end
  end
  return taken
end

-- Add to `taken` from origins that this worker has given up, even if another now waits for them.
-- These need no place in the downloader. They are at most `wanted`, and then one for each origin.
local function take_given_up(origins, wanted, taken)
  local most = #taken + wanted
  for origin, host in pairs(origins) do
    while call('HGET', origins_of(host), origin) ~= me do
      local first = call('ZRANGE', queue_of(origin), 0, 0, 'WITHSCORES')
      if #first == 0 then break end
      taken[#taken + 1] = take_first(host, origin, first[2], first[1], true, false)
      if #taken >= most then break end
    end
  end
end

-- Return whether more are left. Deleting all in one call could block the server for long.
local function delete_some_hosts()
  for _, host in ipairs(call('ZRANGE', HOSTS, 0, 999)) do
    for _, origin in ipairs(call('HKEYS', origins_of(host))) do call('UNLINK', queue_of(origin)) end
    call('UNLINK', origins_of(host))
    forget(host)
  end
  return call('EXISTS', HOSTS) == 1
end

-- If the reply to a push is lost, another worker may have sent the request before it comes again.
function step.push(id, host, origin, score, data, only_once)
  if only_once == '1' then
    if id <= (call('GET', pushed_by(me)) or '') then return 0 end
    call('SET', pushed_by(me), id, 'PX', KEEP_PUSHED)
  end
  local due = add(id, host, origin, score, data)
  call('ZADD', WORKERS, 'XX', now + LEASE, me)  -- a page's many links may outlast a lease
  return wait_for(due)
end

-- Return 1 if all these requests are still lent to the worker. As in `exchange`, the lease is
-- removed and added again for the sake of a full server.
function step.mark(mark, ids)
  local are_mine = call('ZREM', WORKERS, me)
  if are_mine == 0 then return 0 end
  call('ZADD', WORKERS, now + LEASE, me)
  for _, id in ipairs(cjson.decode(ids)) do
    if call('HEXISTS', lent_to(me), id) == 0 then
      are_mine = 0
    elseif mark == '' then
      if call('HGET', MARKS, id) == 'waiting' then call('HDEL', MARKS, id) end
    else
      call('HSET', MARKS, id, mark)
    end
  end
  return are_mine
end

function step.set_aside(id, host, origin, score, data, reason)
  set_aside(id, reason, host, origin, score, data)
end

-- Return 1 if the request was there. It gets a new id, so that no late report can concern it.
function step.put_back(id, new_id)
  local record = call('HGET', ASIDE, id)
  if not record then return 0 end
  add(new_id, read(record))
  call('HDEL', ASIDE, id)
  call('SREM', UNTOLD, id)
  return 1
end

-- job.py describes the fields of the report and of the reply.
function step.exchange(json)
  local report, to_take_over = cjson.decode(json), redis.pcall('ZCARD', DEFAULT_QUEUE)
  if type(to_take_over) ~= 'number' then
    return redis.error_reply('ERR ' .. DEFAULT_QUEUE .. " holds a job of scrapy-redis's FifoQueue"
      .. ' or LifoQueue, which RedisHostQueue cannot take over. Finish it with that queue, or set'
      .. ' SCHEDULER_FLUSH_ON_START')
  end
  -- A server that is full lets a script go on only if its first write can free memory. So we
  -- remove our lease here, and add it again below.
  call('ZREM', WORKERS, me)
  for _, id in ipairs(report.done) do finish(id) end
  for _, id in ipairs(report.maybe_sent) do set_aside(id, 'sent', end_loan(me, id)) end
  for _, id in ipairs(report.waiting) do
    if call('HEXISTS', lent_to(me), id) == 1 then call('HSETNX', MARKS, id, 'waiting') end
  end
  for _, id in ipairs(report.unloadable) do
    local host, _, score, data = end_loan(me, id)
    if host then call('ZADD', UNLOADABLE, score, data) end
    call('HDEL', DEATHS, id)
  end
  for _, id in ipairs(report.returned) do give_back(me, id) end
  for host, fields in pairs(report.hosts) do
    if fields == cjson.null then
      reserve(host)
    else
      local due, is_unpaced, reserved_origins = unpack(fields)
      release(me, host, math.max(due - report.now, 0) * 1000, reserved_origins)
      call(is_unpaced and 'SADD' or 'SREM', UNPACED, host)
    end
  end

  if report.is_leaving then
    dismiss(me, false)
    call('UNLINK', pushed_by(me))
  end
  dismiss_a_dead_worker()
  local lent = call('HLEN', lent_to(me)) > report.in_progress and call('HKEYS', lent_to(me)) or {}
  local taken = report.wanted > 0 and take(report.wanted, report.downloads, report.as_loan) or {}
  take_given_up(report.given_up, report.wanted, taken)
  if call('EXISTS', lent_to(me), reserved_by(me)) > 0 then
    call('ZADD', WORKERS, now + LEASE, me)
  end

  -- SIZE is too high if someone has deleted a host's queue by hand. So a job that has no hosts
  -- and no workers counts as empty, or it would never end.
  local size = call('EXISTS', HOSTS, WORKERS) > 0 and tonumber(call('GET', SIZE)) or 0
  if size == 0 then  -- hosts that are not yet due are still listed, and go a few at a time
    size = delete_some_hosts() and 1 or 0
    call('UNLINK', SIZE, HEARD, MARKS, DEATHS)
  end
  local due_in = wait_for(call('ZRANGE', HOSTS, 0, 0, 'WITHSCORES')[2])
  local untold = {}
  for _, id in ipairs(report.logs and call('SPOP', UNTOLD, 1000) or {}) do
    local record = call('HGET', ASIDE, id)
    if record then untold[#untold + 1] = {id, record} end
  end
  return {size + to_take_over, to_take_over, due_in, lent, taken, untold}
end

-- Return the first requests of scrapy-redis's default queue. Only one worker at a time gets any,
-- since all would get the same ones.
function step.next_to_take_over(count)
  if (call('GET', MOVER) or me) ~= me or call('EXISTS', DEFAULT_QUEUE) == 0 then return {} end
  call('SET', MOVER, me, 'PX', SILENCE)
  return call('ZRANGE', DEFAULT_QUEUE, 0, count - 1, 'WITHSCORES')
end

-- Move requests out of scrapy-redis's default queue. One that cannot be loaded has no id.
function step.take_over()
  for at = 3, #ARGV, 5 do
    local id, host, origin, score, data = unpack(ARGV, at, at + 4)
    if call('ZREM', DEFAULT_QUEUE, data) == 1 then  -- or else another worker has been quicker
      if id == '' then
        call('ZADD', UNLOADABLE, score, data)
      else
        add(id, host, origin, score, data)
      end
    end
  end
  if call('EXISTS', DEFAULT_QUEUE) == 0 then call('UNLINK', MOVER) end
end

function step.retry_unloadable()
  if call('EXISTS', UNLOADABLE) == 0 then return end
  call('ZUNIONSTORE', DEFAULT_QUEUE, 2, DEFAULT_QUEUE, UNLOADABLE, 'AGGREGATE', 'MIN')
  call('UNLINK', UNLOADABLE)
end

-- Return 1 if it must be called again. What is set aside stays, since only the user can judge it.
function step.clear()
  if delete_some_hosts() then return 1 end
  for _, worker in ipairs(call('ZRANGE', WORKERS, 0, -1)) do
    call('UNLINK', lent_to(worker), reserved_by(worker))
  end
  call('UNLINK', DEFAULT_QUEUE, UNPACED, WORKERS, SIZE, HEARD, MOVER, UNLOADABLE, MARKS, DEATHS)
end

-- Lua cannot unpack thousands of arguments, so `take_over` reads its own from ARGV.
return step[ARGV[1]](unpack(ARGV, 3, math.min(#ARGV, 8))) or 0
"""

SCRIPT = _CONSTANTS + _STEPS
