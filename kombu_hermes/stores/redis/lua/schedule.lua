-- Goes after common.lua in the steps that deal with PHP's schedule.
--
-- It holds bare bodies, which PHP promotes to priority 100. One that we meant for another queue is also
-- in that queue's `scheduled` key. That note goes stale when PHP promotes the body first.

local function owns_schedule(q) return SCHEDULED and q.shared == DEFAULT_KEY end

local function schedule_of(q) return owns_schedule(q) and common.schedule or q.scheduled end

local function drop_note(q, body)
  if call('ZREM', q.scheduled, body) == 1 and call('EXISTS', q.scheduled) == 0 then
    call('HDEL', common.routes, q.scheduled)
  end
end

local function unschedule(q, body)
  call('ZREM', common.schedule, body)
  drop_note(q, body)
end

