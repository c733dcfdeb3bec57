-- Reserve one particular ready job. ARGV: those of reserve.lua, then the job.
-- Returns what reserve gave, or nil if the job has gone.
if redis.call('LREM', ready, 1, ARGV[6]) == 1 then
  return reserve(ARGV[6], 1)
end
