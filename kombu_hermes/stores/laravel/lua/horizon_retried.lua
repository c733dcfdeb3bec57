-- Look through a page of our failures for those that were retried from Horizon. Forget those that it no longer has.
-- KEYS: the index. ARGV: Horizon's prefix, a cursor.
-- Returns {the next cursor, {id, place} for each}.
local page, retried = redis.call('HSCAN', KEYS[1], ARGV[2], 'COUNT', BATCH), {}
for index = 1, #page[2], 2 do
  local id, place = unpack(page[2], index, index + 1)
  if redis.call('HEXISTS', ARGV[1] .. id, 'retried_by') == 1 then
    retried[#retried + 1] = {id, place}
  elseif redis.call('HGET', ARGV[1] .. id, 'status') ~= 'failed' then
    redis.call('HDEL', KEYS[1], id)
  end
end
return {page[1], retried}
