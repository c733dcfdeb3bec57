-- Extends leases.
-- keys:   common, one queue
-- args:   the lease in seconds, 0 for no end; each token
-- result: the tokens that hold no message any more

even_when_full()
local ending, lost = lease_end(ARGV[4]), {}
for index = 5, #ARGV do
  if call('HEXISTS', queue.claims, ARGV[index]) == 1 then
    call('ZADD', queue.leases, ending, ARGV[index])
  else
    lost[#lost + 1] = ARGV[index]
  end
end
return lost
