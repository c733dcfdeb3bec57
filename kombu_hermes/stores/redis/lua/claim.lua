-- Promotes what is due, then takes messages into flight, strictly in the order of the queues.
-- keys:   common, each queue
-- args:   the most to take; a new batch id; the lease in seconds, 0 for no end
-- result: milliseconds until another message is due (0: maybe now, -1: none is waiting), then for each
--         queue a list of entries. The token of a queue's nth entry is `<batch id>.<n>`.

local room, batch, lease = tonumber(ARGV[3]), ARGV[4] .. '.', ARGV[5]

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
local now, soonest = clock(), math.huge

local function hold(q, taken, entries)
  local claims, leases, ending = {}, {}, tostring(lease_end(lease))
  for index, entry in ipairs(entries) do
    local token = batch .. (#taken + index)
    claims[2 * index - 1], claims[2 * index] = token, entry
    leases[2 * index - 1], leases[2 * index] = ending, token
  end
  call('ZADD', q.leases, unpack(leases))
  call('HSET', q.claims, unpack(claims))
  for _, entry in ipairs(entries) do taken[#taken + 1] = entry end
  room = room - #entries
end

local function take_ordered(q, taken)
  local entries = call('ZRANGE', q.ordered, 0, room - 1)
  if #entries == 0 then return end
  hold(q, taken, entries)
  call('ZREMRANGEBYRANK', q.ordered, 0, #entries - 1)
end

local function take_shared(q, taken)
  local bodies, scores, entries = {}, {}, {}
  if SORTED then
    local flat = call('ZRANGEBYSCORE', q.shared, '-inf', now, 'WITHSCORES', 'LIMIT', 0, room)
    for index = 1, #flat / 2 do bodies[index], scores[index] = flat[2 * index - 1], flat[2 * index] end
  else
    bodies = call('SRANDMEMBER', q.shared, room)
  end
  local has_crashes = call('EXISTS', q.crashes) == 1
  if #bodies > 0 then
    for index, body in ipairs(bodies) do entries[index] = adopt(q, body, scores[index] or '0', has_crashes) end
    hold(q, taken, entries)
    remove_shared(q, bodies)
  end
  if room == 0 then return end
  if has_crashes then call('DEL', q.crashes) end -- What is left there is for bodies that PHP took.
  if SORTED then soonest = math.min(soonest, first_score(q.shared)) end
end

local function take(q, index)
  if room == 0 then return end
  soonest = math.min(soonest, promote(q, now))
  take_ordered(q, reply[index + 1])
  if room > 0 then take_shared(q, reply[index + 1]) end
end

local wanted, broken = room, each_queue(take)
if broken then
  -- An error would hide what was taken. It is left for a call that takes nothing.
  if room == wanted then take(queues[broken], broken) end
elseif room > 0 then
  reply[1] = soonest == math.huge and -1 or math.ceil(math.max(math.min(soonest - now, 3600), 0) * 1000)
end
return reply
