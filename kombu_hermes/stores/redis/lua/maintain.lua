-- Returns the claims whose lease has ended, counting a crash for each. Promotes too, so that a due
-- message reaches PHP's workers while ours are too busy to claim.
-- keys:   common, each queue, the routes
-- args:   none
-- result: 1 if there is more to do, else 0

even_when_full()
local now, more = clock(), false

local function is_spared(token, ended)
  local holder = string.match(token, '^(%x+)%-')
  return holder and now - ended < GRACE and is_present(holder)
end

local function return_lapsed(q)
  local spared, returned = 0, 0
  repeat
    local flat = call('ZRANGEBYSCORE', q.leases, '-inf', now, 'WITHSCORES', 'LIMIT', spared, BATCH)
    for index = 1, #flat, 2 do
      if is_spared(flat[index], flat[index + 1]) then
        spared = spared + 1
      elseif returned == BATCH or not has_budget() then
        more = true
        return
      else
        return_claim(q, flat[index], 1)
        returned = returned + 1
      end
    end
  until #flat < 2 * BATCH
end

local function tend(q)
  if call('EXISTS', q.leases, q.delayed, schedule_of(q)) == 0 then return end
  return_lapsed(q)
  more = promote(q, now) or more
end

local broken = each_queue(tend)
if broken then tend(queues[broken]) end -- For its error.
return more and 1 or 0
