-- Moves a claimed message's body to the key that PHP reads for another queue.
-- keys:   common, the claim's queue, the other queue
-- args:   the token; the other queue's name; the score for the zset layout
-- result: nothing

local token, name, score = unpack(ARGV, 4)
local entry = call('HGET', queue.claims, token)
if not entry then return end
even_when_full()
add_shared(queues[2], select(4, split(entry)), score)
drop_claim(queue, token)
call('SADD', common.queues, name)
