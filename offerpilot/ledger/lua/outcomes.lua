-- Book an outcome. Its fields are those of ledger.Report.
local DELAY_MEMORY = 0.99  -- the longest purchase delay fades by this much with each purchase

local function purchase(s, now, late)
  count('purchases:' .. s.arm, 1)
  count('quantity:' .. s.arm, s.quantity)
  count('revenue:' .. s.arm, s.revenue)
  if late then count('late', 1) end
  if s.segment then
    count('quantity:' .. s.segment, s.quantity, SEGMENTS)
    count('revenue:' .. s.segment, s.revenue, SEGMENTS)
  end
  if s.lesson and not late then
    local longest = total('delay_ms')
    count('delay_ms', math.floor(math.max((now - s.at) * 1000, longest * DELAY_MEMORY)) - longest)
  end
  if s.position and s.number < total('taught') then redis.call('RPUSH', LESSONS, lesson_of(s, 1)) end
end

-- Returns 'booked', 'late', 'repeated', 'conflict', 'unknown', 'other_offer' or {'too_many', the cap}.
local function settle(o)
  local s = read_session(o.session)
  local other = o.offer and not (s and s.offer == o.offer)
  local cap = s and not other and s.cap or terms.cap
  if o.quantity > cap then return {'too_many', cap} end
  if not s then return 'unknown' end
  local revenue = o.revenue or o.quantity * s.price
  if s.quantity then
    return not other and s.quantity == o.quantity and s.revenue == revenue and 'repeated' or 'conflict'
  end
  if other then return 'other_offer' end

  if s.open and o.at > s.deadline then expire(s, o.at) end
  local late = not s.open and o.quantity > 0
  s.quantity, s.revenue = o.quantity, revenue
  close(s)
  if o.quantity > 0 then purchase(s, o.at, late) end
  if s.number < total('taught') then s.lesson = nil end
  write_session(s)
  emit('outcome', string.format(
    '{"session_id":%s,"time":%.6f,"offer_id":%s,"quantity":%.0f,"revenue":%.17g,"late":%s}',
    cjson.encode(s.id), o.at, cjson.encode(s.offer), o.quantity, revenue / terms.scale, tostring(late)))
  return late and 'late' or 'booked'
end
