-- Makes one delayed or failed message ready now, with no crashes counted.
-- keys:   common, one queue
-- args:   its key's role; its member there; its new place
-- result: 1, or 0 if it has moved on

local role, member, place = unpack(ARGV, 4)
even_when_full()
if role == 'shared' then -- The zset layout keeps delayed bodies among the ready ones.
  if (tonumber(call('ZSCORE', queue.shared, member)) or 0) <= clock() then return 0 end
  add_shared(queue, member, place)
  return 1
end
local entry = find(role, member)
if not entry then return 0 end
local _, lane, _, body = split(entry)
make_ready(queue, place, lane, NEVER_DELIVERED, body)
drop(role, member)
return 1
