-- Under the learner's lease: expire offers, delete what has ended, and return the journal's next entries.
-- ARGV: the caller's name, and the number of the entry that it wants; -1 if it has lost its place.
--#include state accounts transfers
local LEASE_SECONDS, MOST_ITEMS, CHORES_PAGE, JOURNAL_PAGE = 2, 128, 128, 64
local caller, wanted, second = ARGV[1], tonumber(ARGV[2]), floor(now)

local holder, lease_ends, start = unpack(call('HMGET', keys.state, 'learner', 'lease_ends', 'journal_start'))
local remaining = (tonumber(lease_ends) or 0) - second
if holder ~= caller and remaining > 0 and remaining <= LEASE_SECONDS then return false end

local ARRAY_HEADER_BYTES = 3

-- The first field, without unpacking the rest.
local function state_of(session)
  return stored[session] and select(2, cmsgpack.unpack_one(stored[session], ARRAY_HEADER_BYTES))
end

local jobs = {}

function jobs.expire(sessions, due)
  fetch(sessions)
  for _, session in ipairs(sessions) do
    local transfer = state_of(session) == layout.OPEN and transfer_of(session)
    if transfer and transfer.state == layout.OPEN and transfer.deadline <= due then expire(session, transfer) end
    schedule('forget', due + rules.retention, session)
  end
end

function jobs.forget(sessions)
  fetch(sessions)
  local closed = {}
  for _, session in ipairs(sessions) do
    local state = state_of(session)
    if state == layout.SOLD and rules.refund_seconds > 0 then
      local transfer = unpacked(stored[session])
      transfer.answer, transfer.tally = '', ''
      schedule('sale', transfer.at + rules.refund_seconds, session)
      call('HSET', keys.sales, session, pack(transfer))
    end
    if state and state ~= layout.OPEN then closed[#closed + 1] = session end
  end
  call_with('HDEL', keys.transfers, closed)
end

function jobs.sale(sessions)
  for _, session in ipairs(sessions) do
    local packed = call('HGET', keys.sales, session)
    local transfer = packed and unpacked(packed)
    if transfer and transfer.at + rules.refund_seconds > now then
      schedule('sale', transfer.at + rules.refund_seconds, session)
    else
      call('HDEL', keys.sales, session)
    end
  end
end

function jobs.claim(members)
  for _, member in ipairs(members) do claim_of(member) end  -- saving drops one that has lapsed
end

function jobs.account(names)
  for _, name in ipairs(names) do
    local account = account_of(name)
    if account.ends > now or account.open > 0 or account.changed then
      schedule('account', max(account.ends, now + 1), name)
    else
      call('HDEL', keys.accounts, name)
      call('ZREM', keys.changes, name)
    end
  end
end

local items = 0

local function work(key, horizon)
  local done = 0
  for _, chore in ipairs(call('ZRANGE', key, '-inf', horizon, 'BYSCORE', 'LIMIT', 0, CHORES_PAGE)) do
    if items >= MOST_ITEMS then break end
    local kind, due, ids = unpacked(chore)
    jobs[kind](ids, due / layout.CHORES_A_SECOND)
    items, done = items + #ids, done + 1
  end
  if done > 0 then call('ZREMRANGEBYRANK', key, 0, done - 1) end
end

work(keys.chores, now)
items = math.min(items, MOST_ITEMS / 2)
-- An offer expires only if the books could have taken its outcome up to its deadline.
if now >= meta.resume then work(keys.deadlines, math.min(now, meta.alive)) end
if items > 0 then save() end
if rules.event_seconds >= 0 then
  call('XTRIM', keys.events, 'MINID', '~', string.format('%.0f', max(now - rules.event_seconds, 0) * 1000))
end

local first = wanted - (tonumber(start) or 0)
local entries = first >= 0 and call('LRANGE', keys.journal, first, first + JOURNAL_PAGE - 1) or {}
if holder ~= caller or remaining ~= LEASE_SECONDS then
  call('HSET', keys.state, 'learner', caller, 'lease_ends', second + LEASE_SECONDS)
  if first >= 0 and #entries < JOURNAL_PAGE then call('HSET', keys.state, 'caught_up', second) end
end
return {learned or '', items >= MOST_ITEMS / 2 and 1 or 0, #entries == JOURNAL_PAGE and 1 or 0, entries}
