-- Lists one page of what PHP's schedule holds for a queue, changing nothing.
-- keys:   common, one queue
-- args:   the cursor, 0 at first
-- result: as ZSCAN

return {schedule_page(queue, ARGV[3])}
