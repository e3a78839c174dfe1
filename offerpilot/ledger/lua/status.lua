-- Everything that /status reports, read at one instant. ARGV: '1' to include each segment's totals.
local archived = redis.call('GET', ARCHIVED)
local waiting = redis.call('XRANGE', EVENTS, archived and '(' .. archived or '-', '+', 'COUNT', 1)[1]
local clock = redis.call('TIME')
return {
  redis.call('HMGET', STATE, 'settings', 'steering:' .. CAMPAIGN),
  snapshot(CAMPAIGN),
  usage().offers.packed,
  redis.call('HGETALL', TOTALS),
  ARGV[1] == '1' and redis.call('HGETALL', SEGMENTS) or {},
  redis.call('XLEN', EVENTS),
  waiting and math.max(clock[1] * 1000 + math.floor(clock[2] / 1000) - waiting[1]:match('%d+'), 0) or 0,
  tonumber(clock[1]),
}
