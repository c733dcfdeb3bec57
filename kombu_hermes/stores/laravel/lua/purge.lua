-- Delete the ready and delayed jobs. Returns how many.
local count = redis.call('LLEN', ready) + redis.call('ZCARD', delayed)
redis.call('UNLINK', ready, delayed, notify)
return count
