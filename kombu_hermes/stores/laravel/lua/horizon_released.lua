-- The jobs wait again, in this queue. Another worker may have taken one already.
each_job(function(job)
  local status, is_ours = status_of(job), is_as_we_reserved_it(job)
  if is_ours and status == 'reserved' then
    describe(job, 'pending', keep_recent)
  elseif is_ours or status == 'pending' then -- A job that is seized to be forwarded was never shown as reserved.
    redis.call('HSET', job.key, 'queue', queue)
  end
end)
