-- Book a batch of offers, then one of postings, and return the verdicts and the books. Sent twice, it books once.
-- ARGV: the batch, then each offer's event.
local OUTAGE_SECONDS, HEARTBEAT_SECONDS, LEAST_PAUSE_SECONDS = 1.5, 0.2, 2
local batch = unpacked(ARGV[1])
local offers, postings, version_before, position_before = batch.offers, batch.postings, meta.version, meta.position

-- After an outage, callers get the grace period again to send the outcomes that could not be stored.
local outage = batch.outage or (meta.alive > 0 and now - meta.alive > OUTAGE_SECONDS)
local pause = now + max(rules.grace, LEAST_PAUSE_SECONDS)
meta.resume = outage and pause or math.min(meta.resume, pause)

local sessions, verdicts = {}, {}
for i, offer in ipairs(offers) do sessions[i], offer.event = offer.session, ARGV[i + 1] end
for i, posting in ipairs(postings) do sessions[#offers + i] = posting.session end
fetch(sessions)
for i, offer in ipairs(offers) do verdicts[i] = book(offer, #offers, batch.revision == revision) end
for i, posting in ipairs(postings) do
  verdicts[#offers + i] = posting.kind == layout.REFUND and reverse(posting) or settle(posting)
end

if #sessions > 0 or outage or math.abs(now - meta.alive) > HEARTBEAT_SECONDS then
  meta.alive = now
  if batch.gauge >= 0 then meta.gauge = batch.gauge end
  save_usage()
  save_sales()
  save()
end
return pack({verdicts, snapshot(batch, version_before, position_before, placed)})
