-- Reads part of a list, changing nothing. It goes without common.lua.
-- keys:   the list
-- args:   how many; the index and the bytes of the body to start from, if known
-- result: the index that it started from; the bodies

-- Taking bodies shifts the rest. If the starting body has gone, workers took it and all before it.
local start = tonumber(ARGV[2] or 0)
if ARGV[3] and redis.call('LINDEX', KEYS[1], start) ~= ARGV[3] then
  start = redis.call('LPOS', KEYS[1], ARGV[3]) or 0
end
return {start, redis.call('LRANGE', KEYS[1], start, start + ARGV[1] - 1)}
