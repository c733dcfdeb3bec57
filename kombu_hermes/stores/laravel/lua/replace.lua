-- Put copies in the place of a reserved job, unless the reservation was lost.
-- ARGV: the reserved member, token, then for each copy: the job, its due time or 0, its Failure or nothing.
if redis.call('ZREM', reserved, ARGV[1]) == 0 then
  return
end
for index = 3, #ARGV, 3 do
  local job, due, failure = unpack(ARGV, index, index + 2)
  if failure ~= '' then
    keep_failed(ARGV[2] .. '.' .. index, job, failure)
  elseif tonumber(due) > clock() then
    redis.call('ZADD', delayed, due, job)
  else
    push(job)
  end
end
