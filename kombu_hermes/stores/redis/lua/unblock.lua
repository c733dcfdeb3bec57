-- Makes a line's first message ready. A shared queue's goes to `ordered` too, which is claimed first.
-- keys:   common, one queue
-- args:   the bounds of the line's tickets
-- result: its ticket, or nothing if the line is empty

local ticket = call('ZRANGEBYLEX', queue.lines, ARGV[4], ARGV[5], 'LIMIT', 0, 1)[1]
if not ticket then return end
even_when_full()
local entry = call('HGET', queue.blocked, ticket)
if entry then call('ZADD', queue.ordered, 0 - (tonumber(string.match(entry, '^%S+ (%S)')) or 0), entry) end
call('ZREM', queue.lines, ticket)
call('HDEL', queue.blocked, ticket)
return ticket
