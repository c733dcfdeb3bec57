-- The jobs are about to be queued, for the first time or again.
each_job(function(job)
  if status_of(job) == 'failed' then
    unlist_failure(job)
  end
  redis.call('HDEL', job.key, 'kombu_token')
  describe(job, 'pending', keep_recent, 'created_at', now)
  list(job, 'recent_jobs', 'pending_jobs')
  for _, tag in ipairs(monitored_tags(job)) do
    redis.call('ZADD', prefix .. tag, now, job.id)
  end
end)
