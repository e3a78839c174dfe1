-- A session's record, its member's open offers, and what closing it does to the books.
local MAX_HOLDS = 8
local EVENT_FORMAT = tostring(terms.event_format)

-- `number` is its place in ARRIVALS, and `at` the time of the request that made it. `position` and
-- `segment_position` are its places in the books. `quantity` is nil until an outcome is reported.
local function read_session(id)
  local packed = redis.call('HGET', SESSIONS, id)
  if not packed then return nil end
  local number, at, deadline, open, arm, offer, price, cap, escrow, answer, member,
    position, segment, segment_position, quantity, revenue, lesson = cmsgpack.unpack(packed)
  return {
    id = id, number = number, at = at, deadline = deadline, open = open, arm = arm, offer = offer,
    price = price, cap = cap, escrow = escrow, answer = answer, member = member, position = position,
    segment = segment, segment_position = segment_position, quantity = quantity, revenue = revenue,
    lesson = lesson,
  }
end

local function write_session(s)
  redis.call('HSET', SESSIONS, s.id, cmsgpack.pack(
    s.number, s.at, s.deadline, s.open, s.arm, s.offer, s.price, s.cap, s.escrow, s.answer, s.member,
    s.position, s.segment, s.segment_position, s.quantity, s.revenue, s.lesson))
end

-- The ids of up to `limit` sessions, starting with this number.
local function arrivals(number, limit)
  local first = number - total('forgotten')
  return redis.call('LRANGE', ARRIVALS, first, first + limit - 1)
end

local function emit(kind, data)
  redis.call('XADD', EVENTS, '*', 'v', EVENT_FORMAT, 'kind', kind, 'data', data)
end

-- A member's open offers, oldest first, each {session number, offer id, expiry}.
local function holds_of(member)
  local packed = redis.call('HGET', MEMBERS, member)
  return packed and cmsgpack.unpack(packed) or {}
end

local function write_holds(member, holds)
  if #holds > MAX_HOLDS then table.remove(holds, 1) end
  if #holds > 0 then
    redis.call('HSET', MEMBERS, member, cmsgpack.pack(holds))
  else
    redis.call('HDEL', MEMBERS, member)
  end
end

local function release_hold(s)
  if not s.member then return end
  local kept = {}
  for _, hold in ipairs(holds_of(s.member)) do
    if hold[1] ~= s.number then kept[#kept + 1] = hold end
  end
  write_holds(s.member, kept)
  s.member = nil
end

local function slack_of(s)
  return s.quantity and s.revenue - terms.floor * s.quantity or 0
end

local function close_in(b, position, s)
  local slack = slack_of(s)
  b.escrow, b.slack, b.changed = b.escrow - s.escrow, b.slack + slack, true
  if b.position - position <= terms.window then ring_set(b.risks, position, slack) end
  count('slack:' .. b.scope, slack, b.totals)
end

-- Run at expiry and again at a late outcome: the escrow is released by the first, the money booked by the second.
local function close(s)
  if s.open then count('open:' .. s.arm, -1) end
  if s.position then close_in(books_of(CAMPAIGN), s.position, s) end
  if s.segment then close_in(books_of(s.segment), s.segment_position, s) end
  release_hold(s)
  s.open, s.escrow = false, 0
end

local function expire(s, now)
  close(s)
  count('expired', 1)
  emit('expiry', string.format('{"session_id":%s,"time":%.6f}', cjson.encode(s.id), now))
end

-- What the learner needs from a session; read by learner.py.
local function lesson_of(s, late)
  local segment = s.segment or ''
  return struct.pack('<ddBH', s.quantity or 0, slack_of(s), late, #segment) .. segment .. (s.lesson or '')
end
