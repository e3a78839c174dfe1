-- Publish what was learned and drop its lessons in one step, unless someone else published first.
-- ARGV: the version that was built on, the new one, the number of lessons, the purchases among them
-- as predicted (in thousandths) and as seen, then the STATE fields to set.
if learned ~= ARGV[1] then return 0 end
redis.call('LTRIM', LESSONS, ARGV[3], -1)
redis.call('HSET', STATE, 'learned', ARGV[2], unpack(ARGV, 6))
count('predicted_purchases', ARGV[4])
count('learned_purchases', ARGV[5])
if redis.call('LLEN', LESSONS) == 0 then count('caught_up', redis.call('TIME')[1] - total('caught_up')) end
save()
return 1
