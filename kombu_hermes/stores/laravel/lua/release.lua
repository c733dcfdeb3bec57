-- Return a reserved job to the head of the list. ARGV: the reserved member, the job to put back.
if redis.call('ZREM', reserved, ARGV[1]) == 1 then
  redis.call('LPUSH', ready, ARGV[2])
  redis.call('RPUSH', notify, 1)
end
