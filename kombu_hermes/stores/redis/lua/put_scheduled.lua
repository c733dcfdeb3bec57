-- Stores bodies in PHP's schedule, each with a note of its queue unless that is priority 100.
-- keys:   common, one queue
-- args:   for each: the body; its due time
-- result: nothing

count_shared(queue) -- A key of the wrong type is better found now than when the message is due.
for index = 4, #ARGV, 2 do
  local body, due = ARGV[index], ARGV[index + 1]
  call('ZADD', common.schedule, due, body)
  if not owns_schedule(queue) then call('ZADD', queue.scheduled, due, body) end
end
if owns_schedule(queue) then return end

call('HSET', common.routes, queue.scheduled, queue.shared)
-- Where only PHP promotes, nothing else would clear the stale notes.
for _ = 1, 2 * (#ARGV - 3) do
  local old = has_budget() and call('ZRANGE', queue.scheduled, 0, 0)[1]
  if not old or call('ZSCORE', common.schedule, spend(old)) then break end
  drop_note(queue, old)
end
