-- Take one job out, and perhaps make it ready. ARGV: its state, its bytes (its token if failed, its
-- ticket if blocked), then the job to push, if any.
-- Returns 1 if it was still there, else 0.
local state, handle, revived = unpack(ARGV)
local found
if state == 'ready' then
  found = redis.call('LREM', ready, 1, handle)
  if found == 1 then
    redis.call('LPOP', notify)
  end
elseif state == 'delayed' then
  found = redis.call('ZREM', delayed, handle)
elseif state == 'blocked' then
  found = redis.call('HDEL', blocked, handle)
  redis.call('ZREM', lines, handle)
else
  found = redis.call('HDEL', failed, handle)
  redis.call('HDEL', reasons, handle)
end
if found == 1 and revived then
  push(revived)
end
return found
