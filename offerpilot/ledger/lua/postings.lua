-- Book outcomes, acceptances and refunds. Each returns a list: the verdict, then any figure that explains it.
local retired = {}  -- refunded sales that are past retention

local function receipts_in(transfer)
  local total = 0
  for _ in pairs(transfer.receipts) do total = total + 1 end
  return total
end

local function sell(transfer, posting, quantity, revenue, accepted)
  local legs = transfer.legs
  post(legs, quantity, revenue, transfer.cost)
  notify(transfer, posting.at, accepted, legs[1] and amount_of(legs[1], quantity, revenue) or 0)
  transfer.quantity, transfer.revenue = transfer.quantity + quantity, transfer.revenue + revenue
end

local function decline(transfer, posting)
  if transfer.state == layout.SOLD then return {'conflict'} end
  if transfer.state == layout.DECLINED then return {'repeated'} end
  if transfer.state == layout.OPEN then notify(transfer, posting.at, 0, 0) end
  close(posting.session, transfer, layout.DECLINED)
  return {'booked'}
end

local function purchase(transfer, posting, revenue)
  local key, quantity = 'p' .. posting.id, posting.quantity
  local earlier = transfer.receipts[key]
  if earlier then
    if earlier[1] ~= quantity or earlier[2] ~= revenue or earlier[3] ~= posting.unfilled then return {'conflict'} end
    -- The receipt ends with a verdict not yet told, or the time of the request that may have been told it.
    local untold = type(earlier[4]) == 'string' and earlier[4]
    if posting.kind ~= layout.HELD_UP then
      earlier[4] = nil
    elseif earlier[4] == posting.at then
      earlier[4] = 'booked'
    end
    changed[posting.session] = transfer
    return {untold or 'repeated'}, true
  end
  if receipts_in(transfer) >= layout.MAX_RECEIPTS then return {'too_often'} end
  local late = posting.at > max(transfer.deadline, transfer.state == layout.EXPIRED and 0 or meta.resume)
  if posting.kind == layout.ACCEPT then
    if late then return {'expired'} end
    local short = (transfer.confirm or transfer.state ~= layout.OPEN) and uncovered(transfer.legs, quantity, revenue)
    if short then
      count('refused', 1)
      return {'uncovered', short}
    end
  elseif transfer.confirm and quantity > 0 then
    count('unconfirmed', 1)
  end
  if late and transfer.state == layout.OPEN then expire(posting.session, transfer) end
  local first = transfer.state ~= layout.SOLD
  close(posting.session, transfer, layout.SOLD)
  sell(transfer, posting, quantity, revenue, first and quantity + posting.unfilled or 0)
  local verdict = late and 'late' or 'booked'
  transfer.receipts[key] = {quantity, revenue, posting.unfilled, posting.kind == layout.HELD_UP and verdict or posting.at}
  transfer.row = ''
  if posting.unfilled > 0 then count('unfilled', posting.unfilled) end
  if late then count('late', 1) end
  return {verdict}
end

-- Whether a purchase that names its offer, and so would be booked afresh, is one that is past retention.
local function resent(posting)
  local packed = posting.label ~= '' and call('HGET', keys.sales, posting.session)
  local transfer = packed and unpacked(packed)
  local earlier = transfer and transfer.label == posting.label and transfer.receipts['p' .. posting.id]
  return earlier and earlier[1] == posting.quantity
end

local function settle(posting)
  local transfer, units = transfer_of(posting.session), posting.quantity + posting.unfilled
  if not transfer then return {resent(posting) and 'repeated' or 'unknown'} end
  if posting.label ~= '' and posting.label ~= transfer.label then
    return transfer.state == layout.SOLD and {'conflict'} or {'other_offer', transfer.list_price, transfer.tally}
  end
  if units > transfer.cap then return {'too_many', transfer.cap} end
  local revenue = posting.revenue == layout.DEFAULT_REVENUE and posting.quantity * transfer.price or posting.revenue
  local most = layout.REVENUE_LIMIT * posting.quantity * max(transfer.list_price, transfer.price)
  if revenue > most then return {'too_dear', most} end
  local verdict, repeated = (units == 0 and decline or purchase)(transfer, posting, revenue)
  if not repeated and (verdict[1] == 'booked' or verdict[1] == 'late') then
    push(events, 'outcome', string.format('%s"offer_id":%s,"revenue":%.17g,"late":%s}', posting.event,
      cjson.encode(transfer.label), revenue / rules.scale, tostring(verdict[1] == 'late')))
  end
  return verdict
end

local function reverse(posting)
  local session, key, quantity = posting.session, 'r' .. posting.id, posting.quantity
  local transfer = transfer_of(session)
  local current = transfer and transfer.state == layout.SOLD
  if not current then
    local packed = not retired[session] and call('HGET', keys.sales, session)
    retired[session] = packed and unpacked(packed) or retired[session]
    if not retired[session] then return {transfer and 'unsold' or 'unknown'} end
    transfer = retired[session]
  end
  local earlier, given = transfer.receipts[key], posting.revenue ~= layout.DEFAULT_REVENUE
  if earlier then
    return {earlier[1] == quantity and (not given or earlier[2] == posting.revenue) and 'repeated' or 'conflict'}
  end
  if receipts_in(transfer) >= layout.MAX_RECEIPTS then return {'too_often'} end
  if quantity > transfer.quantity then return {'too_many', transfer.quantity} end
  local revenue = given and posting.revenue or floor(transfer.revenue * (quantity / transfer.quantity) + 0.5)
  if revenue > transfer.revenue then return {'too_dear', transfer.revenue} end
  sell(transfer, posting, -quantity, -revenue, 0)
  transfer.receipts[key] = {quantity, revenue, 0}
  if current then changed[session] = transfer end
  count('refunds', 1)
  push(events, 'refund', string.format('%s"began":%.6f,"revenue":%.17g}', posting.event, transfer.at, revenue / rules.scale))
  return {'booked'}
end

for i = 1, #postings do
  local posting = postings[i]
  verdicts[#offers + i] = posting.kind == layout.REFUND and reverse(posting) or settle(posting)
end
for session, transfer in pairs(retired) do call('HSET', keys.sales, session, pack(transfer)) end
