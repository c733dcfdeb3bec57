-- Goes before each step, after basics.lua, and COMMON_ROLES and QUEUE_ROLES from keys.py.
-- keys:   the common keys; the keys of each queue; the keys of the routes (see routes.lua)
-- args:   the layout (set, zset or list), followed by `counted` if PHP keeps a counter and by `scheduled`
--         if it keeps a schedule; the key of the queue that the schedule feeds, or nothing; how many keys
--         the routes have; then the step's own
--
-- Redis does not undo a script that fails half way. So a move writes the copy before it removes the
-- original, or checks the types of its keys first: an error can repeat a message, and never lose it.

local call = redis.call
local LAYOUT, DEFAULT_KEY, LAST_QUEUE_KEY = string.match(ARGV[1], '^%a+'), ARGV[2], #KEYS - ARGV[3]
local SORTED, COUNTED = LAYOUT == 'zset', string.find(ARGV[1], 'counted')
local SCHEDULED = string.find(ARGV[1], 'scheduled')
local SHARED_LANE, NEVER_DELIVERED = 's', '-'

local function named(roles, offset)
  local keys = {}
  for index = 1, #roles do keys[roles[index]] = KEYS[offset + index] end
  return keys
end

local common, queues = named(COMMON_ROLES, 0), {}
for offset = #COMMON_ROLES, LAST_QUEUE_KEY - 1, #QUEUE_ROLES do
  queues[#queues + 1] = named(QUEUE_ROLES, offset)
end
local queue = queues[1]
if COUNTED then call('ZCARD', common.stats) end -- If it is of the wrong type, fail before any change.

-- A full Redis refuses a script only until its first write. This one changes nothing, and lets workers
-- go on moving messages, which is what frees the memory.
local function even_when_full() call('HDEL', queue.claims, '') end

-- A key of the wrong type must not hold up the other queues. Returns the index of the first that failed.
local function each_queue(action)
  local broken
  for index, q in ipairs(queues) do
    if not pcall(action, q, index) then broken = broken or index end
  end
  return broken
end

local function lease_end(seconds, now) return tonumber(seconds) > 0 and (now or clock()) + seconds or '+inf' end

local function join(place, lane, crashes, body) return place .. ' ' .. lane .. ' ' .. crashes .. ' ' .. body end

local function split(entry)
  local place, lane, crashes, start = string.match(entry, '^(%S+) (%S) (%S+) ()')
  return place, lane, crashes, string.sub(entry, start)
end

-- The body is parsed only to read its type: what is stored is always the bytes that came in.
local function count_type(body, change)
  local readable, kind = pcall(function() return cjson.decode(body).message.type end)
  if readable and type(kind) == 'string' then call('ZINCRBY', common.stats, change, kind) end
end

local function count_shared(q) return call(SORTED and 'ZCARD' or LAYOUT == 'set' and 'SCARD' or 'LLEN', q.shared) end

local function add_shared(q, body, score, is_returning)
  if LAYOUT == 'set' then return call('SADD', q.shared, body) end
  if LAYOUT == 'list' then return call(is_returning and 'LPUSH' or 'RPUSH', q.shared, body) end
  if call('ZADD', q.shared, score, body) == 1 and COUNTED then count_type(body, 1) end
end

-- The next body and its score, or nothing.
local function pop_shared(q)
  if not SORTED then return call(LAYOUT == 'set' and 'SPOP' or 'LPOP', q.shared), '0' end
  local body, score = unpack(call('ZPOPMIN', q.shared))
  if body and COUNTED then count_type(body, -1) end
  return body, score
end

local function make_ready(q, place, lane, crashes, body, is_returning)
  if lane ~= SHARED_LANE then
    return call('ZADD', q.ordered, 0 - lane, join(place, lane, crashes, body))
  end
  add_shared(q, body, place, is_returning)
  if crashes ~= NEVER_DELIVERED then call('HSET', q.crashes, redis.sha1hex(body), crashes) end
end

-- The entry for a body that is leaving the shared key.
local function adopt(q, body, score, has_crashes)
  local digest = has_crashes and redis.sha1hex(body)
  local crashes = digest and call('HGET', q.crashes, digest)
  if crashes then call('HDEL', q.crashes, digest) end
  return join(score, SHARED_LANE, crashes or NEVER_DELIVERED, body)
end

local function drop_claim(q, token)
  call('HDEL', q.claims, token)
  call('ZREM', q.leases, token)
end

local function return_claim(q, token, more_crashes)
  local entry = call('HGET', q.claims, token)
  if entry then
    local place, lane, crashes, body = split(spend(entry))
    make_ready(q, place, lane, (tonumber(crashes) or 0) + more_crashes, body, true)
  end
  drop_claim(q, token)
end

