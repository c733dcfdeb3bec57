-- The jobs were acked.
local function measure(index, key, milliseconds)
  local count = redis.call('HINCRBY', key, 'throughput', 1)
  local mean = tonumber(redis.call('HGET', key, 'runtime')) or 0
  redis.call('HSET', key, 'runtime', mean + (milliseconds - mean) / count)
  redis.call('SADD', prefix .. index, key)
end

each_job(function(job)
  if not is_as_we_reserved_it(job) then
    return -- It did not end here: it was moved, or its task has queued its own retry.
  end
  local milliseconds = 1000 * (now - redis.call('HGET', job.key, 'reserved_at'))
  local is_monitored = #monitored_tags(job) > 0
  describe(job, 'completed', is_monitored and keep_failed or keep_recent, 'completed_at', now)
  unlist(job, 'pending_jobs')
  list(job, job.silenced and 'silenced_jobs' or 'completed_jobs', is_monitored and 'monitored_jobs' or nil)
  measure('measured_jobs', prefix .. 'job:' .. job.name, milliseconds)
  measure('measured_queues', prefix .. 'queue:' .. queue, milliseconds)
  tell_original(job, 'completed')
end)
