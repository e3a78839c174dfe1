-- Everything that /status reports, read at one instant.
--#include state accounts snapshot
local archived = call('GET', keys.archived)
local waiting = call('XRANGE', keys.events, '-', '+', 'COUNT', 1)[1]
if waiting and waiting[1] == archived then waiting = call('XRANGE', keys.events, '(' .. archived, '+', 'COUNT', 1)[1] end
return pack({
  snapshot(unpacked(ARGV[1]), meta.version, meta.position, {}),
  call('HMGET', keys.state, 'settings', 'progress', 'caught_up'),
  meta,
  call('HGETALL', keys.tallies),
  call('XLEN', keys.events),
  waiting and max(now - waiting[1]:match('%d+') / 1000, 0) or 0,
})
