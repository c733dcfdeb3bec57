-- Make due jobs and lapsed reservations ready. ARGV: the lease in seconds. Returns 1 if there is more to do.
local more = migrate(ARGV[1])

-- Laravel's pop returns every lapsed reservation, so one that names its holder has the time of grace in its
-- score from the start. It loses that once the holder is gone. Ours end later than PHP's, and so come first.
local function return_abandoned()
  local last, returned = redis.call('ZCOUNT', reserved, '-inf', clock() + GRACE) - 1, false
  for rank = last, 0, -1 do
    if last - rank == BATCH or not has_budget() then
      return returned
    end
    local job = spend(redis.call('ZRANGE', reserved, rank, rank)[1])
    local token = string.match(string.sub(job, -100), ', "kombuDelivery":"%d+:(%x+)"}%s*$')
    if token and #token > 28 and not is_present(string.sub(token, 1, 12)) then -- See reservations.py.
      redis.call('ZREM', reserved, job)
      push(job)
      returned = true
    end
  end
end

if tonumber(ARGV[1]) > 0 then
  more = return_abandoned() or more
end
return more and 1 or 0
