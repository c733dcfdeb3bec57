-- The jobs were deleted. A record in another state or queue is that of a copy, which lives on.
each_job(function(job)
  if status_of(job) == job.status and redis.call('HGET', job.key, 'queue') == queue then
    unlist_failure(job)
    unlist(job, 'recent_jobs', 'pending_jobs')
    redis.call('DEL', job.key)
  end
end)
