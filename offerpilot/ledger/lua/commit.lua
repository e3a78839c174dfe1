-- Book a batch of offers, then one of postings, and return the verdicts and the books. Sent twice, it books once.
-- ARGV: the batch, then each offer's event.
--#include state accounts transfers snapshot
local OUTAGE_SECONDS, HEARTBEAT_SECONDS, LEAST_PAUSE_SECONDS = 1.5, 0.2, 2
local batch = unpacked(ARGV[1])
local offers, postings, version_before, position_before = batch.offers, batch.postings, meta.version, meta.position

-- After an outage, callers get the grace period again to send the outcomes that could not be stored.
local outage = batch.outage or (meta.alive > 0 and now - meta.alive > OUTAGE_SECONDS)
local pause = now + max(rules.grace, LEAST_PAUSE_SECONDS)
meta.resume = outage and pause or math.min(meta.resume, pause)

local sessions, verdicts, placed = {}, {}, {}  -- the last is the labels that enter the usage window
for i = 1, #offers do
  local offer = offers[i]
  sessions[i], offer.event = offer.session, ARGV[i + 1]
end
for i = 1, #postings do
  local posting = postings[i]
  sessions[#offers + i] = posting.session
end
fetch(sessions)
-- Lua builds each function anew at every call, so a lone request is spared the half that it does not need.
if #offers > 0 then
  --#include offers
end
if #postings > 0 then
  --#include postings
end

if #sessions > 0 or outage or math.abs(now - meta.alive) > HEARTBEAT_SECONDS then
  meta.alive = now
  if batch.gauge >= 0 then meta.gauge = batch.gauge end
  save()
end
return pack({verdicts, snapshot(batch, version_before, position_before, placed)})
