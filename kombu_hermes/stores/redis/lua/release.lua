-- Returns a claimed message to the place that it came from.
-- keys:   common, one queue
-- args:   the token; 1 to count a crash, or 0
-- result: nothing

even_when_full()
return_claim(queue, ARGV[4], tonumber(ARGV[5]))
