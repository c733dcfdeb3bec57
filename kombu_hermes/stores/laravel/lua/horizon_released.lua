-- The jobs wait again, in this queue. Another worker may have taken one already.
each_job(function(job)
  if is_as_we_reserved_it(job) then
    redis.call('HSET', job.key, 'queue', queue)
    if status_of(job) == 'reserved' then
      describe(job, 'pending', keep_recent)
    end
  end
end)
