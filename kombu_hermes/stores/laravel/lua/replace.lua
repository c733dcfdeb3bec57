-- Put copies in the place of a reserved job, unless the reservation was lost.
-- ARGV: the reserved member, then for each copy: the job, its due time or 0, and for a failed one its Failure
-- and its field in the hash, or else nothing twice.
-- Returns 1 if the reservation was still there, else 0.
if redis.call('ZREM', reserved, ARGV[1]) == 0 then
  return 0
end
for index = 2, #ARGV, 4 do
  local job, due, failure, field = unpack(ARGV, index, index + 3)
  if failure ~= '' then
    keep_failed(field, job, failure)
  elseif tonumber(due) > clock() then
    redis.call('ZADD', delayed, due, job)
  else
    push(job)
  end
end
return 1
