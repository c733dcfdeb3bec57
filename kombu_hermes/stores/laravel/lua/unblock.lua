-- Move a line's first job to the head of the list. ARGV: the bounds of the line's tickets.
-- Returns its ticket, or nil if the line is empty.
local ticket = redis.call('ZRANGEBYLEX', lines, ARGV[1], ARGV[2], 'LIMIT', 0, 1)[1]
if not ticket then
  return
end
local job = redis.call('HGET', blocked, ticket)
redis.call('ZREM', lines, ticket)
redis.call('HDEL', blocked, ticket)
if job then
  redis.call('LPUSH', ready, job)
  redis.call('RPUSH', notify, 1)
end
return ticket
