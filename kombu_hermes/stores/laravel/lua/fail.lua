-- Move a reserved job to failed. ARGV: the reserved member, token, the job, its Failure.
if redis.call('ZREM', reserved, ARGV[1]) == 1 then
  keep_failed(ARGV[2], ARGV[3], ARGV[4])
end
