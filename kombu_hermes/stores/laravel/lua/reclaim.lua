-- Goes before a claim.lua that is sent again because its reply was lost, and returns what it had reserved.
-- Otherwise those jobs would wait for their reservation to lapse, and lose an attempt without having run.
local by_number, cursor = {}, '0'
repeat
  local page = redis.call('ZSCAN', reserved, cursor, 'MATCH', '*:' .. token .. '*', 'COUNT', 1000)
  for index = 1, #page[2], 2 do
    local member = page[2][index]
    by_number[tonumber(string.match(member, token .. '(%x+)'), 16)] = member
  end
  cursor = page[1]
until cursor == '0'

local recovered = {}
for number = 1, tonumber(ARGV[6]) do
  if by_number[number] then
    recovered[#recovered + 1] = {'again', by_number[number]}
  end
end
if #recovered > 0 then
  return {recovered, '0'}
end

-- It may have sent all that it took to failed, where their tokens must not be used again.
while redis.call('HEXISTS', failed, token .. '1') == 1 do
  token = token .. '0'
end

