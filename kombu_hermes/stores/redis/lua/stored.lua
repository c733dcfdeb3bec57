-- Goes after schedule.lua in the steps that pick out one message, by its key's role and its member there.

-- Its entry, or nothing if it has moved on.
local function find(role, member)
  if role == 'failed' or role == 'blocked' then return call('HGET', queue[role], member) end
  if role == 'ordered' or role == 'delayed' then return call('ZSCORE', queue[role], member) and member end
  local score
  if role == 'schedule' then
    score = call('ZSCORE', common.schedule, member)
  elseif SORTED then
    score = call('ZSCORE', queue.shared, member)
  elseif LAYOUT == 'list' then
    score = call('LPOS', queue.shared, member) and 0
  else
    score = call('SISMEMBER', queue.shared, member) == 1 and 0
  end
  return score and adopt(queue, member, score, role == 'shared')
end

local function drop(role, member)
  if role == 'failed' then
    call('HDEL', queue.failed, member)
    call('HDEL', queue.reasons, member)
  elseif role == 'blocked' then
    call('ZREM', queue.lines, member)
    call('HDEL', queue.blocked, member)
  elseif role == 'schedule' then
    unschedule(queue, member)
  elseif role == 'shared' and LAYOUT == 'list' then
    call('LREM', queue.shared, 1, member)
  elseif role == 'shared' then
    if COUNTED then count_type(member, -1) end
    call(SORTED and 'ZREM' or 'SREM', queue.shared, member)
  else
    call('ZREM', queue[role], member)
  end
end

