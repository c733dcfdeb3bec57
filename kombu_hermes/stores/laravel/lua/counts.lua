-- Returns the numbers of ready, delayed, reserved and failed jobs, then the next job or nil.
return {
  redis.call('LLEN', ready),
  redis.call('ZCARD', delayed),
  redis.call('ZCARD', reserved),
  redis.call('HLEN', failed),
  redis.call('LINDEX', ready, 0),
}
