-- Deletes one page of what PHP's schedule holds for a queue.
-- keys:   common, one queue
-- args:   the cursor, 0 at first
-- result: the next cursor, 0 at the end; how many

local cursor, found = schedule_page(queue, ARGV[3])
for index = 1, #found, 2 do unschedule(queue, found[index]) end
return {cursor, #found / 2}
