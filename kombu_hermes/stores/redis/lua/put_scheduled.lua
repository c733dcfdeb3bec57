-- Stores a body in PHP's schedule, with a note of its queue unless that is priority 100.
-- keys:   common, one queue
-- args:   the body; its due time
-- result: nothing

local body, due = unpack(ARGV, 3)
count_shared(queue) -- A key of the wrong type is better found now than when the message is due.
call('ZADD', common.schedule, due, body)
if owns_schedule(queue) then return end

call('ZADD', queue.scheduled, due, body)
call('HSET', common.routes, queue.scheduled, queue.shared)
-- Where only PHP promotes, nothing else would clear the stale notes.
for _, old in ipairs(call('ZRANGE', queue.scheduled, 0, 3)) do
  if not call('ZSCORE', common.schedule, old) then drop_note(queue, old) end
end
