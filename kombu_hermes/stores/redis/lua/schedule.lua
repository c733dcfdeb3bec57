-- Goes after common.lua in the steps that deal with delayed messages.
--
-- PHP's schedule holds bare bodies, which PHP promotes to priority 100. One that we meant for another
-- queue is also in that queue's `scheduled` key. That note goes stale when PHP promotes the body first.

local function owns_schedule(q) return not SORTED and q.shared == DEFAULT_KEY end

local function first_score(key)
  return tonumber(call('ZRANGE', key, 0, 0, 'WITHSCORES')[2]) or math.huge
end

local function due_members(key, now) return call('ZRANGEBYSCORE', key, '-inf', now, 'LIMIT', 0, BATCH) end

-- The queue that a body in PHP's schedule is noted for, if any.
local function noted_for(body, routes)
  for index = 1, #routes, 2 do
    if call('ZSCORE', routes[index], body) then
      return {scheduled = routes[index], shared = routes[index + 1]}
    end
  end
end

local function drop_note(q, body)
  if call('ZREM', q.scheduled, body) == 1 and call('EXISTS', q.scheduled) == 0 then
    call('HDEL', common.routes, q.scheduled)
  end
end

local function unschedule(q, body)
  call('ZREM', common.schedule, body)
  drop_note(q, body)
end

-- Runs `move` on the key's due members. Returns when the next one is due.
local function each_due(key, now, move)
  local soonest = first_score(key)
  if soonest > now then return soonest end
  for _, member in ipairs(due_members(key, now)) do move(member) end
  return first_score(key)
end

-- Makes a queue's due messages ready. Returns when the next one is due.
local function promote(q, now)
  local soonest = each_due(q.delayed, now, function(entry)
    make_ready(q, split(entry))
    call('ZREM', q.delayed, entry)
  end)
  if SORTED then return soonest end
  soonest = math.min(soonest, each_due(q.scheduled, now, function(body)
    if call('ZSCORE', common.schedule, body) then add_shared(q, body) end
    unschedule(q, body)
  end))
  if not owns_schedule(q) then return soonest end
  local routes
  return math.min(soonest, each_due(common.schedule, now, function(body)
    routes = routes or call('HGETALL', common.routes)
    local target = noted_for(body, routes) or q
    add_shared(target, body)
    unschedule(target, body)
  end))
end

-- One page of what PHP's schedule holds for a queue: the next cursor, and a list of body, due, body, …
local function schedule_page(q, cursor)
  local page = call('ZSCAN', owns_schedule(q) and common.schedule or q.scheduled, cursor, 'COUNT', BATCH)
  local routes, found = call('HGETALL', common.routes), {}
  for index = 1, #page[2], 2 do
    local body = page[2][index]
    local due = call('ZSCORE', common.schedule, body)
    if due and (not owns_schedule(q) or (noted_for(body, routes) or q).shared == q.shared) then
      found[#found + 1] = body
      found[#found + 1] = due
    end
  end
  return page[1], found
end

