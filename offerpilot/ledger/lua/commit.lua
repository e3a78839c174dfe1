-- Book a batch of decisions, then one of outcomes, and return the books as they now stand.
-- ARGV: the batch as JSON, then each decision's event and lesson. Sent twice, it books once.
local REPLICA_MEMORY_SECONDS = 10

-- Whether the caller must wait for a replica. A primary that has just lost its replicas may be on the
-- wrong side of a failover, so for a while it still insists on one.
local function replicated()
  local info, now = redis.call('INFO', 'replication'), tonumber(redis.call('TIME')[1])
  local primary = info:match('master_replid:(%x+)')
  if info:find('state=online', 1, true) then
    redis.call('HSET', STATE, 'replicated_by', primary, 'replicated_at', now)
    return true
  end
  local by, at = unpack(redis.call('HMGET', STATE, 'replicated_by', 'replicated_at'))
  return by == primary and now - at < REPLICA_MEMORY_SECONDS
end

local batch = cjson.decode(ARGV[1])
local position = books_of(CAMPAIGN).position
local decided, settled, segments = {}, {}, {}
for i, d in ipairs(batch.decisions) do
  decided[i] = decide(d, ARGV[2 * i], ARGV[2 * i + 1], batch.revision == revision)
end
if #booked > 0 then redis.call('RPUSH', ARRIVALS, unpack(booked)) end
for i, o in ipairs(batch.outcomes) do settled[i] = settle(o) end
save()

for i, scope in ipairs(batch.segments) do
  segments[i] = {snapshot(scope), redis.call('HGET', STATE, 'steering:' .. scope)}
end
local news = batch.learned ~= learned
  and redis.call('HMGET', STATE, 'learned', 'beliefs:' .. terms.model, 'steering:' .. CAMPAIGN)
local wait = #decided + #settled > 0 and replicated()
return {wait, revision, decided, settled, position, snapshot(CAMPAIGN), ring_bytes(usage().offers), segments, news}
