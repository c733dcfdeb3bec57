-- Deletes a claimed message. It runs once for every message, so it goes without common.lua.
-- keys:   the queue's claims; its leases
-- args:   the token
-- result: nothing

redis.call('HDEL', KEYS[1], ARGV[1])
redis.call('ZREM', KEYS[2], ARGV[1])
