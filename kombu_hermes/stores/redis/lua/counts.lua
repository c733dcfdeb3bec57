-- Counts a queue's messages, changing nothing.
-- keys:   common, one queue
-- args:   none
-- result: ready; delayed; in flight; failed; blocked; then the places of the messages that have waited longest

local now = clock()
local shared, delayed, places = count_shared(queue), call('ZCARD', queue.delayed), {}

-- A stale note is a due one. Past one batch of those the count is approximate, until a worker clears them.
local function count_notes(key)
  local count = call('ZCARD', key)
  for _, body in ipairs(due_members(key, now)) do
    if not call('ZSCORE', common.schedule, body) then count = count - 1 end
  end
  return count
end

if SORTED then
  local due = call('ZCOUNT', queue.shared, '-inf', now)
  shared, delayed = due, delayed + shared - due
elseif owns_schedule(queue) then
  local scheduled = call('ZCARD', common.schedule)
  for _, key in ipairs(call('HKEYS', common.routes)) do
    if key ~= queue.scheduled then scheduled = scheduled - count_notes(key) end
  end
  delayed = delayed + math.max(scheduled, 0)
else
  delayed = delayed + count_notes(queue.scheduled)
end

if shared > 0 then places[1] = SORTED and call('ZRANGE', queue.shared, 0, 0, 'WITHSCORES')[2] or '0' end
for score = -9, 0 do
  local entry = call('ZRANGEBYSCORE', queue.ordered, score, score, 'LIMIT', 0, 1)[1]
  if entry then places[#places + 1] = string.match(entry, '^%S+') end
end

local ready = shared + call('ZCARD', queue.ordered)
return {ready, delayed, call('HLEN', queue.claims), call('HLEN', queue.failed), call('HLEN', queue.blocked),
  unpack(places)}
