-- ARGV of a script that reserves: the lease in seconds, token, max_message_bytes, the Failure for a job that
-- is too large, the Failure for one that is unreadable, then its own.
local timeout, token, max_bytes, too_large, unreadable = unpack(ARGV, 1, 5)

local function attempts_of(job)
  local is_json, fields = pcall(cjson.decode, job)
  if is_json and type(fields) == 'table' and type(fields.job) == 'string' then
    local attempts = tonumber(fields.attempts) or 0
    return attempts >= 0 and math.min(math.floor(attempts), 1e9) or 0
  end
end

-- Takes a job that has just left the list, and returns {outcome, bytes}. See marks.py for the mark.
-- What Laravel's pop would destroy goes straight to failed, so that no lapse can ever hand it to PHP.
local function reserve(job, number)
  local own_token = token .. string.format('%x', number)
  redis.call('LPOP', notify)
  if #job > tonumber(max_bytes) then
    keep_failed(own_token, job, too_large)
    return {'too_large', ''}
  end
  local attempts = attempts_of(job)
  local brace = #job
  while attempts and string.find(string.sub(job, brace, brace), '[ \t\r\n]') do
    brace = brace - 1
  end
  if not attempts or string.sub(job, brace, brace) ~= '}' then
    keep_failed(own_token, job, unreadable)
    return {'unreadable', job}
  end
  local head = string.sub(job, 1, brace - 1)
  local old_mark, crashes = string.match(
    string.sub(head, -100), '(, "attempts":%d+, "kombuDelivery":"(%d+):%x+")$')
  local member = string.sub(head, 1, #head - #(old_mark or ''))
    .. string.format(', "attempts":%d, "kombuDelivery":"%d:%s"',
      attempts + 1, math.min(tonumber(crashes or 0), 1e9) + 1, own_token)
    .. string.sub(job, brace)
  redis.call('ZADD', reserved, lease_end(timeout), member)
  return {old_mark and 'again' or 'first', member}
end

