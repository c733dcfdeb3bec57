-- Heads every script, after the Redis store's basics.lua.
-- KEYS start with those of one queue: see keys.py.
local ready, delayed, reserved, notify, failed, reasons, lines, blocked = unpack(KEYS, 1, 8)

-- Redis does not undo a script that stops halfway, so a key of the wrong type must stop it before any write.
local function check_type(key, wanted)
  local found = redis.call('TYPE', key).ok
  if found ~= wanted and found ~= 'none' then
    error(string.format('The key %q holds a %s, where Laravel keeps a %s', key, found, wanted), 0)
  end
end

local function check_types(ready, delayed, reserved, notify)
  check_type(ready, 'list')
  check_type(delayed, 'zset')
  check_type(reserved, 'zset')
  check_type(notify, 'list')
end
check_types(ready, delayed, reserved, notify)

-- A lease of 0 means never.
local function lease_end(timeout)
  return tonumber(timeout) > 0 and string.format('%.3f', clock() + timeout) or '+inf'
end

local function push(job)
  redis.call('RPUSH', ready, job)
  redis.call('RPUSH', notify, 1)
end

local function keep_failed(token, job, failure)
  redis.call('HSET', failed, token, job)
  redis.call('HSET', reasons, token, failure)
end

