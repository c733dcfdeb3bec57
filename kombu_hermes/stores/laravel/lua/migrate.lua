-- As Laravel does before each pop: due jobs, then lapsed reservations, join the end of the list.
-- Returns whether some are left for another call.
local function migrate(timeout)
  local now, more = clock(), false
  for _, key in ipairs(tonumber(timeout) > 0 and {delayed, reserved} or {delayed}) do
    more = each_due(key, now, function(job)
      redis.call('ZREM', key, job)
      push(job)
    end) or more
  end
  return more
end

