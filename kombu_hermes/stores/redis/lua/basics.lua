-- Goes first in every step, Laravel's too, after the constants from scripts.py.

local BATCH = 256 -- The most messages that one step moves for one purpose, so that Redis is never held long.
local spent = 0

-- Redis tells a message's size only by handing it over, so steps read one at a time and count the bytes.
local function spend(text)
  spent = spent + #text
  return text
end

local function has_budget() return spent < MOST_BYTES end

local function clock()
  local time = redis.call('TIME')
  return time[1] + time[2] / 1e6
end

-- Calls `move` with the key's due members, which it must remove. Returns whether some are left.
local function each_due(key, now, move)
  local due = redis.call('ZCOUNT', key, '-inf', now)
  for _ = 1, math.min(due, BATCH) do
    if not has_budget() then return true end
    move(spend(redis.call('ZRANGE', key, 0, 0)[1]))
  end
  return due > BATCH
end

-- The earlier of `wait` and the seconds until the key's first member is due. It halves the range, as
-- reading a score would also copy its member, however large.
local function time_until_due(key, now, wait)
  if redis.call('ZCOUNT', key, '-inf', now + wait) == 0 then return wait end
  if redis.call('ZCOUNT', key, '-inf', now) > 0 then return 0 end
  local least = 0
  while wait - least > 0.00025 do
    local middle = (least + wait) / 2
    if redis.call('ZCOUNT', key, '-inf', now + middle) > 0 then wait = middle else least = middle end
  end
  return wait
end

-- Whether the worker is still connected: see presence.py. Where Redis will not say, it counts as gone.
local presences = {}
local function is_present(holder)
  if presences[holder] == nil then
    presences[holder] = (redis.pcall('PUBSUB', 'NUMSUB', PRESENCE_PREFIX .. holder)[2] or 0) > 0
  end
  return presences[holder]
end

