-- Promotes what is due, then takes messages into flight, strictly in the order of the queues.
-- keys:   common, each queue, the routes
-- args:   the most to take; a new batch id; the lease in seconds, 0 for no end
-- result: milliseconds until it is worth looking again, then for each queue a list of entries. The token
--         of a queue's nth entry is `<batch id>.<n>`.

local room, batch, lease = tonumber(ARGV[4]), ARGV[5] .. '.', ARGV[6]

-- When the reply is lost, the client sends the same batch id again, and must get the same messages.
local reply, is_repeat = {0}, false
for index, q in ipairs(queues) do
  local entries = {}
  repeat
    local entry = call('HGET', q.claims, batch .. (#entries + 1))
    if entry then entries[#entries + 1], is_repeat = entry, true end
  until not entry
  reply[index + 1] = entries
end
if is_repeat then return reply end

even_when_full()
local now, wait, taken_bytes = clock(), HORIZON, 0
local ending = tostring(lease_end(lease, now))

-- Taking has a budget of its own, so that a large promotion never leaves a claim empty.
local function has_room() return room > 0 and taken_bytes < MOST_BYTES end

-- Takes up to `count` entries from `pop` into flight.
local function hold(q, taken, count, pop)
  if count == 0 or not has_room() then return end
  call('ZCARD', q.leases) -- A wrong type must stop this before a message leaves its key.
  local claims, leases = {}, {}
  for index = 1, count do
    local entry, token = pop(), batch .. (#taken + 1)
    claims[2 * index - 1], claims[2 * index] = token, entry
    leases[2 * index - 1], leases[2 * index] = ending, token
    taken[#taken + 1], room, taken_bytes = entry, room - 1, taken_bytes + #entry
    if not has_room() then break end
  end
  call('ZADD', q.leases, unpack(leases))
  call('HSET', q.claims, unpack(claims))
end

local function take(q, index)
  if not has_room() then return end
  local has_delays = call('EXISTS', q.delayed, q.scheduled, schedule_of(q)) > 0
  if has_delays then promote(q, now) end
  hold(q, reply[index + 1], call('ZCARD', q.ordered), function() return call('ZPOPMIN', q.ordered)[1] end)
  if not has_room() then return end
  local has_crashes = call('HLEN', q.crashes) > 0
  hold(q, reply[index + 1], SORTED and call('ZCOUNT', q.shared, '-inf', now) or count_shared(q), function()
    local body, score = pop_shared(q)
    return adopt(q, body, score, has_crashes)
  end)
  if not has_room() then return end
  if has_crashes then call('DEL', q.crashes) end -- What is left there is for bodies that PHP took.
  if SORTED then wait = time_until_due(q.shared, now, wait) end
  if not has_delays then return end
  wait = time_until_due(q.delayed, now, wait)
  if SCHEDULED then wait = time_until_due(schedule_of(q), now, wait) end
end

local wanted, broken = room, each_queue(take)
if broken then
  -- An error would hide what was taken. It is left for a call that takes nothing.
  if room == wanted then take(queues[broken], broken) end
elseif has_room() then
  reply[1] = math.ceil(wait * 1000)
  -- Reading the keys, after every change to them, makes Redis report the next change: see tracking.py.
  for _, q in ipairs(queues) do
    call('EXISTS', q.shared, q.ordered, q.delayed, schedule_of(q))
  end
end
return reply
