-- Delete the ready, delayed and blocked jobs. Returns how many.
local count = redis.call('LLEN', ready) + redis.call('ZCARD', delayed) + redis.call('HLEN', blocked)
redis.call('UNLINK', ready, delayed, notify, lines, blocked)
return count
