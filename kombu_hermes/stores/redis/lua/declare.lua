-- Lists a queue, and checks that its key is of the layout's type.
-- keys:   common, one queue
-- args:   its name
-- result: nothing

even_when_full()
count_shared(queue)
call('SADD', common.queues, ARGV[4])
