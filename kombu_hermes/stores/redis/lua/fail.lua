-- Moves a claimed message to failed.
-- keys:   common, one queue
-- args:   the token; the reason
-- result: nothing

local token, reason = unpack(ARGV, 4)
local entry = call('HGET', queue.claims, token)
if not entry then return end
even_when_full()
call('HSET', queue.reasons, token, reason)
call('HSET', queue.failed, token, entry)
drop_claim(queue, token)
