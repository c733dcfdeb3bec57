-- Deletes what a purge leaves of a queue.
-- keys:   common, one queue
-- args:   its name
-- result: nothing

count_shared(queue) -- It fails on a key of another type, which is not ours to delete.
for _, key in pairs(queue) do call('UNLINK', key) end
call('HDEL', common.routes, queue.scheduled)
call('SREM', common.queues, ARGV[4])
