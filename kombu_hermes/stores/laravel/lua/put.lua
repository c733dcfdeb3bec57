-- Dispatch a job. ARGV: the job, its due time or 0.
local due = tonumber(ARGV[2])
if due > 0 and due > clock() then
  redis.call('ZADD', delayed, ARGV[2], ARGV[1])
else
  push(ARGV[1])
end
