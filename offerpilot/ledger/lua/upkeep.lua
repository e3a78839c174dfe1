-- Under the learner's lease: expire offers, turn finished sessions into lessons, and forget old ones.
-- Each job walks ARRIVALS with its own cursor: `swept`, `taught` and `forgotten`.
-- ARGV: the caller's name and the time. Returns nil without the lease.
local LEASE_SECONDS, MAX_SESSIONS, PAGE = 2, 512, 32
local PATIENCE, LEAST_PATIENCE_SECONDS, PURCHASES_TO_JUDGE = 3, 1, 10
local caller, now = ARGV[1], tonumber(ARGV[2])

local clock = tonumber(redis.call('TIME')[1])
local holder, lease_ends = unpack(redis.call('HMGET', STATE, 'learner', 'lease_ends'))
if holder and holder ~= caller and clock < tonumber(lease_ends) then return false end
if holder ~= caller or clock + LEASE_SECONDS ~= tonumber(lease_ends) then
  redis.call('HSET', STATE, 'learner', caller, 'lease_ends', clock + LEASE_SECONDS)
end

-- After an outage, callers get the grace period again to send the outcomes that could not be stored.
if holder and clock > tonumber(lease_ends) + LEASE_SECONDS then
  count('expiries_resume', math.floor(now + terms.grace) - total('expiries_resume'))
end

local moved = 0

-- Pass sessions to `take` in order until it returns false, and return how many it took.
local function walk(cursor, take)
  local taken = 0
  repeat
    local ids = arrivals(total(cursor) + taken, PAGE)
    for _, id in ipairs(ids) do
      if not take(read_session(id)) then return taken end
      taken, moved = taken + 1, moved + 1
    end
  until #ids < PAGE or taken >= MAX_SESSIONS
  return taken
end

count('swept', walk('swept', function(s)
  if s.deadline >= now or total('expiries_resume') > now then return false end
  if s.open then
    expire(s, now)
    write_session(s)
  end
  return true
end))

-- Lessons keep the order of decisions, since buyers answer sooner than the silent expire. Once
-- purchases show how long they take, a session silent for several times that is learned as a decline.
local patience = math.huge
if total('purchases:bandit') >= PURCHASES_TO_JUDGE then
  patience = math.max(PATIENCE * total('delay_ms') / 1000, LEAST_PATIENCE_SECONDS)
end
local lessons = {}
count('taught', walk('taught', function(s)
  if not s.position then return true end
  if s.open and now - s.at < patience then return false end
  lessons[#lessons + 1] = lesson_of(s, 0)
  if s.quantity and s.lesson then
    s.lesson = nil
    write_session(s)
  end
  return true
end))
if #lessons > 0 then redis.call('RPUSH', LESSONS, unpack(lessons)) end
local waiting = redis.call('LLEN', LESSONS)
if waiting == #lessons and waiting < MAX_SESSIONS then count('caught_up', clock - total('caught_up')) end

local needed = math.min(total('swept'), total('taught'))
local forgotten = walk('forgotten', function(s)
  if s.number >= needed or s.deadline + terms.retention >= now then return false end
  return redis.call('HDEL', SESSIONS, s.id)
end)
if forgotten > 0 then redis.call('LTRIM', ARRIVALS, forgotten, -1) end
count('forgotten', forgotten)
save()

if redis.call('EXISTS', ARCHIVED) == 0 then
  local oldest = string.format('%.0f', math.max(now - terms.lifetime - terms.retention, 0) * 1000)
  redis.call('XTRIM', EVENTS, 'MINID', '~', oldest)
end
return {moved, terms.model, learned, waiting}
