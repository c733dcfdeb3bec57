-- List a queue. The set of declared queues follows its keys. ARGV: its name.
-- Removing first lets a worker start on a full Redis, and drain it.
redis.call('SREM', KEYS[9], ARGV[1])
redis.call('SADD', KEYS[9], ARGV[1])
