-- Returns the numbers of ready, delayed, reserved, failed and blocked jobs, then the next job or nil.
return {
  redis.call('LLEN', ready),
  redis.call('ZCARD', delayed),
  redis.call('ZCARD', reserved),
  redis.call('HLEN', failed),
  redis.call('HLEN', blocked),
  redis.call('LINDEX', ready, 0),
}
