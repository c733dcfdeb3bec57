-- Search the reserved jobs for a token, within the budget. ARGV: the cursor, 0 at first; the token.
-- Returns 1 if it was found, else the next cursor, which is '0' at the end.
local cursor, ending = ARGV[1], ', "kombuDelivery":"%d+:(%x+)"}%s*$'
for _ = 1, BATCH do
  local page = redis.call('ZSCAN', reserved, cursor, 'COUNT', 1)
  for index = 1, #page[2], 2 do
    if string.match(string.sub(spend(page[2][index]), -100), ending) == ARGV[2] then
      return 1
    end
  end
  cursor = page[1]
  if cursor == '0' or not has_budget() then
    break
  end
end
return cursor
