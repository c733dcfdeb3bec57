-- Python has reserved the jobs. Their records are kept for long, so that they outlast the run.
each_job(function(job)
  if status_of(job) == 'failed' and job.attempts > 1 then
    return -- It failed in one handler, and this is the retry of another. The failure stays on show.
  end
  unlist_failure(job)
  describe(job, 'reserved', keep_failed, 'reserved_at', now, 'kombu_token', job.token)
  redis.call('ZADD', prefix .. 'recent_jobs', 'NX', '-' .. now, job.id)
  redis.call('ZADD', prefix .. 'pending_jobs', 'NX', '-' .. now, job.id)
end)
