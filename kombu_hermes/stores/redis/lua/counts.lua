-- Counts a queue's messages, changing nothing.
-- keys:   common, one queue, the routes
-- args:   none
-- result: ready; delayed; in flight; failed; blocked; then the places of the messages that have waited
--         longest, with 0 for one that is not known

local now = clock()
local shared, delayed, places = count_shared(queue), call('ZCARD', queue.delayed), {}

-- A stale note is a due one. Past one batch of those the count is approximate, until a worker clears them.
local function count_notes(key)
  local count = call('ZCARD', key)
  for rank = 0, math.min(call('ZCOUNT', key, '-inf', now), BATCH) - 1 do
    if not has_budget() then break end
    if not call('ZSCORE', common.schedule, spend(call('ZRANGE', key, rank, rank)[1])) then count = count - 1 end
  end
  return count
end

if SORTED then
  local due = call('ZCOUNT', queue.shared, '-inf', now)
  shared, delayed = due, delayed + shared - due
end
if owns_schedule(queue) then
  local scheduled = call('ZCARD', common.schedule)
  for _, route in ipairs(routes) do
    if route.scheduled ~= queue.scheduled then scheduled = scheduled - count_notes(route.scheduled) end
  end
  delayed = delayed + math.max(scheduled, 0)
elseif SCHEDULED then
  delayed = delayed + count_notes(queue.scheduled)
end

if shared > 0 then places[1] = SORTED and call('ZRANGE', queue.shared, 0, 0, 'WITHSCORES')[2] or '0' end
for score = -9, 0 do
  if call('ZCOUNT', queue.ordered, score, score) > 0 then
    local entry = has_budget() and spend(call('ZRANGEBYSCORE', queue.ordered, score, score, 'LIMIT', 0, 1)[1])
    places[#places + 1] = entry and string.match(entry, '^%S+') or '0'
  end
end

local ready, held = shared + call('ZCARD', queue.ordered), call('HLEN', queue.claims)
return {ready, delayed, held, call('HLEN', queue.failed), call('HLEN', queue.blocked), unpack(places)}
