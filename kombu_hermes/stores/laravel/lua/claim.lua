-- Reserve the next jobs. ARGV: those of reserve.lua, then the most to take.
-- Returns {what reserve gave for each, seconds until the next delayed job is due or nil}.
migrate(timeout)
local taken = {}
for number = 1, tonumber(ARGV[6]) do
  local job = redis.call('LPOP', ready)
  if not job then
    break
  end
  taken[number] = reserve(job, number)
end
local due = redis.call('ZRANGE', delayed, 0, 0, 'WITHSCORES')[2]
return {taken, due and tostring(tonumber(due) - clock()) or false}
