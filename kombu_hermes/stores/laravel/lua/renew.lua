-- Extend reservations. ARGV: the lease in seconds, then the reserved members.
-- Returns 1 for each that was still there, else 0.
local held, score = {}, lease_end(ARGV[1])
for index = 2, #ARGV do
  -- A full Redis refuses a script whose first write adds something, but not one that removes first.
  held[index - 1] = redis.call('ZREM', reserved, ARGV[index])
  if held[index - 1] == 1 then
    redis.call('ZADD', reserved, score, ARGV[index])
  end
end
return held
