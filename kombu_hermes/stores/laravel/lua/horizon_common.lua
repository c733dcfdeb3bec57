-- Heads every script that writes Horizon's records, after the Redis store's basics.lua.
-- KEYS: our index of the queue's failures in Horizon (see keys.py).
-- ARGV: Horizon's prefix, the queue connection, the queue, the seconds for which a recent job and a failed one
-- are kept, then for each job: its id, name, payload and facts. The facts are JSON: see horizon.py.
local failures = KEYS[1]
local prefix, connection, queue, keep_recent, keep_failed = unpack(ARGV, 1, 5)
local now = string.format('%.6f', clock())

local function each_job(record)
  for index = 6, #ARGV, 4 do
    local job = cjson.decode(ARGV[index + 3])
    job.id, job.name, job.payload = unpack(ARGV, index, index + 2)
    job.key = prefix .. job.id
    record(job)
  end
end

-- Horizon reads its lists from the lowest score, and shows the newest job first.
local function list(job, ...)
  for _, name in ipairs({...}) do
    redis.call('ZADD', prefix .. name, '-' .. now, job.id)
  end
end

local function unlist(job, ...)
  for _, name in ipairs({...}) do
    redis.call('ZREM', prefix .. name, job.id)
  end
end

local function describe(job, status, keep, ...)
  redis.call('HSET', job.key, 'id', job.id, 'connection', connection, 'queue', queue, 'name', job.name,
    'status', status, 'payload', job.payload, 'updated_at', now, ...)
  redis.call('EXPIRE', job.key, keep)
end

local function status_of(job)
  return redis.call('HGET', job.key, 'status')
end

-- False once the job has been pushed or reserved again from Python, under the same id.
local function is_as_we_reserved_it(job)
  return redis.call('HGET', job.key, 'kombu_token') == job.token
end

local function unlist_failure(job)
  redis.call('HDEL', failures, job.id)
  unlist(job, 'failed_jobs', 'recent_failed_jobs')
  for _, tag in ipairs(job.tags) do
    unlist(job, 'failed:' .. tag)
  end
end

local function monitored_tags(job)
  local found = {}
  for _, tag in ipairs(job.tags) do
    if redis.call('SISMEMBER', prefix .. 'monitoring', tag) == 1 then
      found[#found + 1] = tag
    end
  end
  return found
end

-- A job that was retried from Horizon lists its retries, each with how it ended.
local function tell_original(job, status)
  local stored = job.retry_of and redis.call('HGET', prefix .. job.retry_of, 'retried_by')
  if stored then
    local retries = cjson.decode(stored)
    for _, retry in ipairs(retries) do
      if retry.id == job.id then
        retry.status = status
        redis.call('HSET', prefix .. job.retry_of, 'retried_by', cjson.encode(retries))
      end
    end
  end
end

