-- Moves a claimed message to a line.
-- keys:   common, one queue
-- args:   the token; its ticket; the place that a shared queue's message will have when it leaves the line
-- result: nothing

local token, ticket, shared_place = unpack(ARGV, 4)
local entry = call('HGET', queue.claims, token)
if not entry then return end
even_when_full()
local _, lane, crashes, body = split(entry)
call('HSET', queue.blocked, ticket, lane == SHARED_LANE and join(shared_place, lane, crashes, body) or entry)
call('ZADD', queue.lines, 0, ticket)
drop_claim(queue, token)
