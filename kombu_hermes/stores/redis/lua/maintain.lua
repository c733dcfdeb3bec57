-- Returns the claims whose lease has ended, counting a crash for each. Promotes too, so that a due
-- message reaches PHP's workers while ours are too busy to claim.
-- keys:   common, each queue
-- args:   none
-- result: 1 if more leases may have ended, else 0

even_when_full()
local now, more = clock(), 0

local function tend(q)
  local tokens = due_members(q.leases, now)
  for _, token in ipairs(tokens) do return_claim(q, token, 1) end
  if #tokens == BATCH then more = 1 end
  promote(q, now)
end

local broken = each_queue(tend)
if broken then tend(queues[broken]) end -- For its error.
return more
