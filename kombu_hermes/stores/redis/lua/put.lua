-- Stores a message that is ready, or that waits in our own schedule.
-- keys:   common, one queue
-- args:   the queue's name; the entry; its due time, or nothing; 1 if a full Redis must take it too
-- result: nothing

local name, entry, due, urgent = unpack(ARGV, 3)
if urgent == '1' then even_when_full() end
call('SADD', common.queues, name)
if due == '' then
  make_ready(queue, split(entry))
else
  call('ZADD', queue.delayed, due, entry)
end
