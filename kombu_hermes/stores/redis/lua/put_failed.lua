-- Stores a message straight into failed.
-- keys:   common, one queue
-- args:   the queue's name; a new token; the entry; the reason
-- result: nothing

local name, token, entry, reason = unpack(ARGV, 4)
even_when_full()
call('SADD', common.queues, name)
call('HSET', queue.reasons, token, reason)
call('HSET', queue.failed, token, entry)
