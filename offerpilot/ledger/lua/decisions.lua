-- Check a decision against the true books, and enter it. Its fields are those of ledger.Entry.

local function affordable(escrow, scopes, overflow)
  if escrow == 0 then return true end
  for _, b in ipairs(scopes) do
    if b.slack - b.escrow < escrow then return false end
  end
  return not overflow
end

local function guarded(d, scopes)
  if d.escrow == 0 or d.reason == 'usage_floor' then return true end
  for _, b in ipairs(scopes) do
    local staying = b.window_expected - ring_get(b.expectations, b.position)
    if math.min(staying, b.expected) + d.expected < 0 then return false end
  end
  return true
end

-- False if the offer that leaves the window has no place to spare and could have been served.
local function keeps_usage(d, scopes, overflow)
  local leaving = ring_get(usage().offers, scopes[1].position) + 1
  local offer_id = terms.ids[leaving]
  if d.reason == 'repeat' or offer_id == d.offer or usage().counts[leaving] ~= terms.min_count then
    return true
  end
  return (d.eligible and not d.eligible[offer_id]) or not affordable(terms.escrows[leaving], scopes, overflow)
end

local function open_in(b, d)
  local position = b.position
  b.window_expected = b.window_expected + d.expected - ring_get(b.expectations, position)
  ring_set(b.expectations, position, d.expected)
  ring_set(b.risks, position, d.risk)
  b.position, b.escrow, b.expected, b.changed = position + 1, b.escrow + d.escrow, b.expected + d.expected, true
  return position
end

local function enter(d, s, scopes, overflow)
  s.position = open_in(scopes[1], d)
  place(s.position, d.offer)
  if math.min(unpack(usage().counts)) < terms.min_count then count('usage_overrides', 1) end
  count('expected_quantity', d.thousandths)
  if overflow then count('segment_overflows', 1) end
  if scopes[2] then
    s.segment, s.segment_position = d.segment, open_in(scopes[2], d)
    if s.segment_position == 0 then count('segments', 1) end
    count('sessions:' .. d.segment, 1, SEGMENTS)
  end
end

local function count_shown(s, d)
  count('shown:' .. s.arm .. ':' .. d.reason .. ':' .. d.offer, 1)
end

-- The customer saw `d`, not what is stored. The escrow stays, in case a retry saw the stored offer.
local function correct(s, d)
  count('withdrawn:' .. s.arm .. ':' .. s.offer, 1)
  count_shown(s, d)
  if s.position and books_of(CAMPAIGN).position - s.position <= terms.window then place(s.position, d.offer) end
  release_hold(s)
  s.offer, s.price, s.cap, s.lesson = d.offer, d.price, d.cap, nil
end

-- A fallback replaces what its own timed-out request stored. An outcome's word (at = 0) replaces anything.
local function reconcile(s, d, event)
  if s.answer == d.answer or not (s.at == d.at or s.at == 0 or d.at == 0) then return end
  if not s.quantity then correct(s, d) end
  if s.offer == d.offer then
    s.answer, s.at = d.answer, d.at
    write_session(s)
    if event ~= '' then emit('decision', event) end
  end
end

local booked = {}

-- Returns 'booked', 'refused', 'stale' (made under older settings), 'absent' (it only asked for an
-- earlier answer), {'stored', the earlier answer} or {'held', the member's open offer or ''}.
local function decide(d, event, lesson, current)
  local s, shown = read_session(d.session), d.reason == 'fallback'
  if s then
    if shown then reconcile(s, d, event) end
    return {'stored', s.answer}
  end
  if not (shown or current) then return 'stale' end
  if not d.offer then return 'absent' end

  s = {id = d.session, number = total('booked'), at = d.at, deadline = d.expires + terms.grace, open = true,
       arm = d.bandit and 'bandit' or 'control', offer = d.offer, price = d.price, cap = d.cap,
       escrow = d.escrow, answer = d.answer, lesson = lesson ~= '' and lesson or nil}
  if d.bandit then
    local holds = d.member and holds_of(d.member) or {}
    local scopes = {books_of(CAMPAIGN), d.segment and books_of(d.segment) or nil}
    -- Another new segment in this batch may have taken the last place.
    if scopes[2] and scopes[2].position == 0 and total('segments') >= terms.max_segments then scopes[2] = nil end
    local overflow = d.segment and not scopes[2]
    if not shown then
      local hold = holds[#holds]
      if hold and hold[3] > d.at and hold[2] ~= d.held then return {'held', hold[2]} end
      if d.held and not (hold and hold[3] > d.at) then return {'held', ''} end
      if not (affordable(d.escrow, scopes, overflow) and guarded(d, scopes) and keeps_usage(d, scopes, overflow)) then
        return 'refused'
      end
    end
    enter(d, s, scopes, overflow)
    if d.member then
      s.member, holds[#holds + 1] = d.member, {s.number, d.offer, d.expires}
      write_holds(d.member, holds)
    end
  end
  write_session(s)
  booked[#booked + 1] = s.id
  count('booked', 1)
  count('sessions:' .. s.arm, 1)
  count('open:' .. s.arm, 1)
  count_shown(s, d)
  if event ~= '' then emit('decision', event) end
  return 'booked'
end
