-- As Laravel does before each pop: due jobs, then lapsed reservations, join the end of the list.
-- A thousand of each at a time, so that a backlog never holds Redis up.
local function migrate(timeout)
  local now = string.format('%.6f', clock())
  for _, key in ipairs(tonumber(timeout) > 0 and {delayed, reserved} or {delayed}) do
    for _, job in ipairs(redis.call('ZRANGEBYSCORE', key, '-inf', now, 'LIMIT', 0, 1000)) do
      redis.call('ZREM', key, job)
      push(job)
    end
  end
end

