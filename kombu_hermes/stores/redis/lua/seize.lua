-- Claims one ready message that a scan found.
-- keys:   common, one queue
-- args:   its key's role; its member there; a new token; the lease in seconds, 0 for no end
-- result: its entry, or nothing if it has moved on

local role, member, token, lease = unpack(ARGV, 4)
local entry = call('HGET', queue.claims, token) -- It is there if the reply to this very call was lost.
if entry then return entry end
even_when_full()
entry = find(role, member)
if not entry then return end
call('ZADD', queue.leases, lease_end(lease), token)
call('HSET', queue.claims, token, entry)
drop(role, member)
return entry
