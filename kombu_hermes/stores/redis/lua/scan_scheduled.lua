-- Lists one page of what PHP's schedule holds for a queue, changing nothing.
-- keys:   common, one queue, the routes
-- args:   the cursor, 0 at first; about how many to read
-- result: the next cursor, 0 at the end; a list of body, due, body, …; the bytes read

local cursor, found = schedule_page(queue, ARGV[4], ARGV[5])
return {cursor, found, spent}
