-- Deletes a queue's ready, delayed and blocked messages, but for those in PHP's schedule.
-- keys:   common, one queue
-- args:   none
-- result: how many; 1 if there are more, else 0

even_when_full()
local shared = count_shared(queue) -- It fails on a key of another type, which is not ours to delete.
if COUNTED and shared > 0 then
  local count = 0
  while count < math.min(shared, BATCH) and has_budget() do
    spend((pop_shared(queue)))
    count = count + 1
  end
  return {count, 1}
end
local count = shared + call('ZCARD', queue.ordered) + call('ZCARD', queue.delayed) + call('HLEN', queue.blocked)
call('UNLINK', queue.shared, queue.ordered, queue.delayed, queue.crashes, queue.lines, queue.blocked)
return {count, 0}
