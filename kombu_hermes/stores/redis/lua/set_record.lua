-- Writes a record. It goes without common.lua.
-- keys:   the table
-- args:   the key; the value
-- result: nothing

-- A full Redis lets a script go on once it has written. A worker needs its records to start and drain it.
redis.call('HDEL', KEYS[1], ARGV[1])
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
