-- Changes a record if it still has the expected value. It goes without common.lua.
-- keys:   the table
-- args:   the key; the old value; the new value. Each value starts with "=", and nothing means no value.
-- result: 1, or 0 if the value was another

local found = redis.call('HGET', KEYS[1], ARGV[1])
if (found and '=' .. found or '') ~= ARGV[2] then return 0 end
redis.call('HDEL', KEYS[1], ARGV[1]) -- Removing first lets the script write to a full Redis.
if ARGV[3] ~= '' then redis.call('HSET', KEYS[1], ARGV[1], string.sub(ARGV[3], 2)) end
return 1
