-- Dispatch jobs. ARGV, for each: the job, its due time or 0.
for index = 1, #ARGV, 2 do
  local job, due = ARGV[index], ARGV[index + 1]
  if tonumber(due) > 0 and tonumber(due) > clock() then
    redis.call('ZADD', delayed, due, job)
  else
    push(job)
  end
end
