-- Book a batch of decisions, then one of outcomes, and return the books as they now stand.
-- ARGV: the batch as JSON, then each decision's event and lesson. Sent twice, it books once.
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
return {revision, decided, settled, position, snapshot(CAMPAIGN), ring_bytes(usage().offers), segments, news}
