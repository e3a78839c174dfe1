-- Check each offer against the true books, and open its transfer.
local VOID = -1  -- tells the learner that the customer saw another offer
local oldest  -- the labels about to leave the usage window

local function leaving()
  oldest = oldest or call('LRANGE', keys.usage, '0', #offers - 1)
  return oldest[#placed + 1] or placed[#placed + 1 - #oldest]
end

local function keeps_usage(offer, label)
  local transfer = offer.transfer
  if not offer.protects or label == transfer.label or label == '' or meta.places[label] ~= rules.least then
    return true
  end
  for _, other in ipairs(offer.out_of_reach) do
    if other == label then return true end
  end
  return false
end

local function enter(offer)
  local transfer = offer.transfer
  transfers[offer.session], changed[offer.session] = transfer, transfer
  hold(transfer.legs, transfer.at, transfer.deadline)
  schedule('expire', transfer.deadline, offer.session)
  count(transfer.tally, 1)
  for _, name in ipairs(offer.tallies) do count(name, 1) end
  if transfer.member ~= '' then
    local claim = claim_of(transfer.member)
    claims[transfer.member] = {transfer.label, transfer.price, offer.lapses, offer.sticky, (claim and claim.open or 0) + 1}
    if offer.sticky then schedule('claim', offer.lapses, transfer.member) end
  end
  if transfer.label == '' then
    close(offer.session, transfer, layout.DECLINED)
  elseif transfer.journaled then
    local label, places = leaving(), meta.places
    places[label] = places[label] > 1 and places[label] - 1 or nil
    places[transfer.label], placed[#placed + 1] = (places[transfer.label] or 0) + 1, transfer.label
    transfer.serial, meta.serial = meta.serial, meta.serial + 1
    offered[#offered + 1] = {transfer.serial, transfer.at, transfer.scope, transfer.row}
  end
end

-- The customer saw `offer`, not what is stored. The holds stay, in case a retry saw the stored one.
local function replace(kept, offer)
  local transfer = offer.transfer
  local at, label, price, cap, tally, answer, confirm =
    transfer.at, transfer.label, transfer.price, transfer.cap, transfer.tally, transfer.answer, transfer.confirm
  transfer = kept
  -- One that only an outcome told of has no lifetime, and gives way to the real decision.
  local same_request = transfer.at == at or offer.kind == layout.REPORTED or transfer.at == transfer.deadline
  if not same_request or transfer.answer == answer then return end
  if transfer.state ~= layout.SOLD then
    count('withdrawn:' .. transfer.tally, 1)
    if transfer.label == '' then
      enter(offer)
    else
      count(tally, 1)
      notify(transfer, now, VOID, 0)
      transfer.label, transfer.price, transfer.cap, transfer.tally, transfer.row = label, price, cap, tally, ''
      transfer.confirm = transfer.confirm or confirm
    end
  end
  transfer = transfers[offer.session]
  if transfer.label == label then
    transfer.answer, changed[offer.session] = answer, transfer
    if offer.event ~= '' then push(events, 'decision', offer.event) end
  end
end

-- Returns a list: 'booked', 'refused', 'stale' (made under older settings), 'absent', 'stored' and the
-- earlier answer, or 'held' and the member's claim.
local function book(offer)
  local transfer = transfer_of(offer.session)
  local shown = offer.kind == layout.SHOWN or offer.kind == layout.REPORTED
  if transfer then
    if shown then replace(transfer, offer) end
    transfer = transfers[offer.session]
    return {'stored', transfer.answer}
  end
  transfer = offer.transfer
  if not shown then
    if batch.revision ~= revision then return {'stale'} end
    local claim = transfer.member ~= '' and claim_of(transfer.member)
    local label, price = '', 0
    if claim and claim.lapses > transfer.at and (claim.open > 0 or claim.sticky) then
      label, price = claim.label, claim.price
    end
    if label ~= offer.held or price ~= offer.held_price then return {'held', label, price, label ~= '' and claim.open > 0} end
    if offer.kind == layout.ASKED then return {'absent'} end
    if not (admits(transfer.legs, transfer.at) and (not offer.protects or keeps_usage(offer, leaving()))) then
      return {'refused'}
    end
  end
  if transfer.label == '' then transfer.member = '' end
  enter(offer)
  if offer.event ~= '' then push(events, 'decision', offer.event) end
  return {'booked'}
end

for i = 1, #offers do verdicts[i] = book(offers[i]) end
if #placed > 0 then
  call_with('RPUSH', keys.usage, placed)
  call('LTRIM', keys.usage, -rules.window, '-1')
  meta.position = meta.position + #placed
end
