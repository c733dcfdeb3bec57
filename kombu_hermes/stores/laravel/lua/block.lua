-- Move a reserved job to a line. ARGV: the reserved member, its ticket, the job to keep.
check_type(lines, 'zset')
check_type(blocked, 'hash')
if redis.call('ZREM', reserved, ARGV[1]) == 1 then
  redis.call('HSET', blocked, ARGV[2], ARGV[3])
  redis.call('ZADD', lines, 0, ARGV[2])
end
