-- Stores messages that are ready, or that wait in our own schedule.
-- keys:   common, one queue
-- args:   the queue's name; 1 if a full Redis must take them too; then for each: its entry; its due time,
--         or nothing
-- result: nothing

if ARGV[5] == '1' then even_when_full() end
call('SADD', common.queues, ARGV[4])
for index = 6, #ARGV, 2 do
  local entry, due = ARGV[index], ARGV[index + 1]
  if due == '' then
    make_ready(queue, split(entry))
  else
    call('ZADD', queue.delayed, due, entry)
  end
end
