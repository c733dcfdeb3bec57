-- Move a reserved job to another queue, whose keys follow this one's. ARGV: the reserved member, the job.
local their_ready, their_delayed, their_reserved, their_notify = unpack(KEYS, 9, 12)
check_types(their_ready, their_delayed, their_reserved, their_notify)
if redis.call('ZREM', reserved, ARGV[1]) == 1 then
  redis.call('RPUSH', their_ready, ARGV[2])
  redis.call('RPUSH', their_notify, 1)
end
