-- Deletes one page of what PHP's schedule holds for a queue.
-- keys:   common, one queue, the routes
-- args:   the cursor, 0 at first; about how many to read
-- result: the next cursor, 0 at the end; how many were deleted; the bytes read

local cursor, found = schedule_page(queue, ARGV[4], ARGV[5])
for index = 1, #found, 2 do unschedule(queue, found[index]) end
return {cursor, #found / 2, spent}
