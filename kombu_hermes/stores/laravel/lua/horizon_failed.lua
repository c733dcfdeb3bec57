-- The jobs have failed for good. The index says where we keep each, for when Horizon retries it.
each_job(function(job)
  redis.call('HDEL', job.key, 'kombu_token', 'retried_by')
  describe(job, 'failed', keep_failed, 'exception', job.exception, 'context', '', 'failed_at', now)
  unlist(job, 'pending_jobs', 'completed_jobs', 'silenced_jobs')
  list(job, 'failed_jobs', 'recent_failed_jobs')
  for _, tag in ipairs(job.tags) do
    redis.call('ZADD', prefix .. 'failed:' .. tag, now, job.id)
    redis.call('EXPIRE', prefix .. 'failed:' .. tag, keep_failed)
  end
  redis.call('HSET', failures, job.id, job.place)
  tell_original(job, 'failed')
end)
