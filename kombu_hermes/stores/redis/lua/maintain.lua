-- Returns the claims whose lease has ended, counting a crash for each. Promotes too, so that a due
-- message reaches PHP's workers while ours are too busy to claim.
-- keys:   common, each queue, the routes
-- args:   none
-- result: 1 if there is more to do, else 0

even_when_full()
local now, more = clock(), false

-- Workers run this every second, so a lease that is long past its grace shows a step of the clock, or a
-- machine that slept. Its holder then gets the time for one more renewal.
local LONG_PAST, LAST_CHANCE = 30, 15
local extended = {}

local function is_spared(token, ended)
  local holder, late = string.match(token, '^(%x+)%-'), now - ended - GRACE
  if not holder or (late >= 0 and late < LONG_PAST) or not is_present(holder) then return false end
  if late >= 0 then extended[#extended + 1] = token end
  return true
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
  extended = {}
  return_lapsed(q)
  for _, token in ipairs(extended) do call('ZADD', q.leases, now - GRACE + LAST_CHANCE, token) end
  more = promote(q, now) or more
end

local broken = each_queue(tend)
if broken then tend(queues[broken]) end -- For its error.
return more and 1 or 0
