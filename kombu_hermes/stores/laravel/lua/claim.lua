-- Reserve the next jobs. ARGV: those of reserve.lua, then the most to take.
-- Returns {what reserve gave for each, seconds until it is worth looking again}.
migrate(timeout)
spent = 0 -- Taking has a budget of its own, so that a large migration never leaves a claim empty.
local taken = {}
for number = 1, tonumber(ARGV[6]) do
  local job = has_budget() and redis.call('LPOP', ready)
  if not job then
    break
  end
  taken[number] = reserve(spend(job), number)
end
-- Reading both keys, after every change to them, makes Redis report the next change: see redis/tracking.py.
local wait = time_until_due(delayed, clock(), HORIZON)
return {taken, redis.call('EXISTS', ready) == 1 and '0' or tostring(wait)}
