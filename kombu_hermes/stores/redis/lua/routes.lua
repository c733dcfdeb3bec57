-- Goes after schedule.lua in the steps that must know for which queue a body in PHP's schedule is meant.
--
-- A route is the `scheduled` and the `shared` key of a queue that has notes. A script may touch only the
-- keys that it was given, so if a route's are missing it stops before any change, and is sent again.

local routes = {}
for _, q in ipairs(queues) do
  if owns_schedule(q) then
    local given, flat = {}, call('HGETALL', common.routes)
    for index = LAST_QUEUE_KEY + 1, #KEYS do given[KEYS[index]] = true end
    for index = 1, #flat, 2 do
      if not (given[flat[index]] and given[flat[index + 1]]) then
        return redis.error_reply('NEWROUTE the keys of a route are missing')
      end
      routes[#routes + 1] = {scheduled = flat[index], shared = flat[index + 1]}
    end
    break
  end
end

-- The queue that a body in PHP's schedule is noted for, if any.
local function noted_for(body)
  for _, route in ipairs(routes) do
    if call('ZSCORE', route.scheduled, body) then return route end
  end
end

local function leave_schedule(q, body)
  local due = call('ZSCORE', common.schedule, body)
  if due then add_shared(q, body, due) end
  unschedule(q, body)
end

-- Makes a queue's due messages ready, as far as the budget goes. Returns whether some are left.
local function promote(q, now)
  local more = each_due(q.delayed, now, function(entry)
    make_ready(q, split(entry))
    call('ZREM', q.delayed, entry)
  end)
  if not SCHEDULED then return more end
  more = each_due(q.scheduled, now, function(body) leave_schedule(q, body) end) or more
  if not owns_schedule(q) then return more end
  return each_due(common.schedule, now, function(body) leave_schedule(noted_for(body) or q, body) end) or more
end

-- One page of what PHP's schedule holds for a queue: the next cursor, and a list of body, due, body, …
local function schedule_page(q, cursor, count)
  local page = call('ZSCAN', schedule_of(q), cursor, 'COUNT', count)
  local found = {}
  for index = 1, #page[2], 2 do
    local body = spend(page[2][index])
    local due = call('ZSCORE', common.schedule, body)
    if due and (noted_for(body) or q).shared == q.shared then
      found[#found + 1] = body
      found[#found + 1] = due
    end
  end
  return page[1], found
end

