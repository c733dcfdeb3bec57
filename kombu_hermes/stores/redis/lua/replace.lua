-- Puts copies in the place of a claimed message. If the claim was lost, it does nothing.
-- keys:   common, one queue
-- args:   the token; then for each copy: its entry; its due time, or nothing; its reason, or nothing
-- result: nothing

local token = ARGV[4]
if call('HEXISTS', queue.claims, token) == 0 then return end
even_when_full()
for index = 5, #ARGV, 3 do
  local entry, due, reason = unpack(ARGV, index, index + 2)
  if reason ~= '' then
    call('HSET', queue.reasons, token .. '.' .. index, reason)
    call('HSET', queue.failed, token .. '.' .. index, entry)
  elseif due ~= '' then
    call('ZADD', queue.delayed, due, entry)
  else
    make_ready(queue, split(entry))
  end
end
drop_claim(queue, token)
