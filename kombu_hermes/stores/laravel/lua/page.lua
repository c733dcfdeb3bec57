-- Read part of the list. ARGV: how many, then the index and the bytes of the job to start from, if known.
-- Returns {the index it started from, jobs}.
-- Taking jobs shifts the rest. If the starting job has gone, workers took it and all before it.
local start = tonumber(ARGV[2] or 0)
if ARGV[3] and redis.call('LINDEX', ready, start) ~= ARGV[3] then
  start = redis.call('LPOS', ready, ARGV[3]) or 0
end
return {start, redis.call('LRANGE', ready, start, start + ARGV[1] - 1)}
