-- Deletes one message that a scan found.
-- keys:   common, one queue
-- args:   its key's role; its member there
-- result: 1, or 0 if it has moved on

local role, member = unpack(ARGV, 4)
even_when_full()
if not find(role, member) then return 0 end
drop(role, member)
return 1
