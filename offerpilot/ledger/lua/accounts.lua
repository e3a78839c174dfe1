-- Accounts and their windows, as in accounts.py. An account is packed doubles: its fields, then its buckets.
local accounts = {}

local function account_of(name)
  local account = accounts[name]
  if not account then
    local packed = call('HGET', keys.accounts, name)
    local header = packed or ('\0'):rep(layout.HEADER_BYTES)
    account = {packed = packed, touched = {}, changed = false, struct.unpack(layout.HEADER, header)}
    accounts[name] = account
  end
  return account
end

local function bucket_of(account, tick)
  local slot, packed = tick % layout.SLOTS, account.packed
  local bucket = account.touched[slot]
  if not bucket then
    local start = layout.HEADER_BYTES + slot * layout.BUCKET_BYTES
    bucket = packed and #packed > start and {struct.unpack(layout.BUCKET, packed, start + 1)} or {0, 0, 0, 0, 0, 0}
    account.touched[slot] = bucket
  end
  return bucket
end

local function advance(account, leg, at)
  if leg.span == 0 then return end
  local where = leg.timed ~= 0 and at or account.count
  local first, last = account.tick + 1, floor(where * layout.BUCKETS / leg.span)
  if account.span ~= leg.span or account.timed ~= leg.timed or account.tick - last > layout.BUCKETS then
    account.span, account.timed, account.opened, first = leg.span, leg.timed, where, last - layout.BUCKETS
  end
  for tick = max(first, last - layout.BUCKETS), last do
    local bucket = bucket_of(account, tick)
    account.net, account.tick = account.net - bucket.gains - bucket.losses, tick
    account.touched[tick % layout.SLOTS] = {0, 0, 0, 0, 0, 0}
  end
end

local function available(account, leg)
  return account.posted + leg.limit - account.held
end

local function admits(legs, at)
  for i = 1, #legs do
    local leg = legs[i]
    local account = account_of(leg.account)
    if leg.hold > 0 and leg.hold > available(account, leg) then return false end
    if leg.guarded ~= 0 then
      advance(account, leg, at)
      local bucket = bucket_of(account, account.tick - layout.BUCKETS)
      if math.min(account.expected, account.net - bucket.gains) + leg.expected < 0 then return false end
    end
  end
  return true
end

local function hold(legs, at, deadline)
  for i = 1, #legs do
    local leg = legs[i]
    local account = account_of(leg.account)
    advance(account, leg, at)
    account.held, account.expected = account.held + leg.hold, account.expected + leg.expected
    account.measure, account.reading = account.measure + leg.measure, leg.reading
    account.count, account.open, account.changed = account.count + 1, account.open + 1, true
    if leg.keep > 0 then account.ends = max(account.ends, deadline + leg.keep) end
    if leg.span > 0 then
      local bucket = bucket_of(account, account.tick)
      bucket.transfers, bucket.latest, bucket.pending = bucket.transfers + 1, at, bucket.pending + leg.pending
      if leg.expected > 0 then
        bucket.gains = bucket.gains + leg.expected
      else
        bucket.losses = bucket.losses + leg.expected
      end
      account.net, leg.tick = account.net + leg.expected, account.tick
    end
  end
end

-- The leg's bucket, if that is still in the window.
local function own_bucket(account, leg)
  local age = account.tick - leg.tick
  local inside = leg.span > 0 and leg.span == account.span and age >= 0 and age <= layout.BUCKETS
  return inside and bucket_of(account, leg.tick)
end

local function release(legs)
  for i = 1, #legs do
    local leg = legs[i]
    local account = account_of(leg.account)
    local bucket = own_bucket(account, leg)
    account.held, account.open, account.changed, leg.hold = account.held - leg.hold, account.open - 1, true, 0
    if bucket then bucket.pending = bucket.pending - leg.pending end
  end
end

local function amount_of(leg, quantity, revenue)
  return leg.per_revenue * revenue + leg.per_unit * quantity
end

local function uncovered(legs, quantity, revenue)
  for _, leg in ipairs(legs) do
    local amount = amount_of(leg, quantity, revenue)
    if amount < 0 and available(account_of(leg.account), leg) + leg.hold < -amount then return leg.account end
  end
end

local function post(legs, quantity, revenue, unit_cost)
  for _, leg in ipairs(legs) do
    local account, amount = account_of(leg.account), amount_of(leg, quantity, revenue)
    if account.count > 0 then  -- else it has ended, and been deleted
      local bucket = own_bucket(account, leg)
      account.posted, account.purchases = account.posted + amount, account.purchases + (quantity > 0 and 1 or 0)
      account.quantity, account.revenue = account.quantity + quantity, account.revenue + revenue
      account.cost, account.refunded = account.cost + quantity * unit_cost, account.refunded + max(-revenue, 0)
      account.returned, account.changed = account.returned + max(-quantity, 0), true
      if bucket then bucket.realised = bucket.realised + amount end
    end
  end
end

local function packed_account(account)
  local packed, done = account.packed, layout.HEADER_BYTES
  local parts = {struct.pack(layout.HEADER, unpack(account, 1, layout.HEADER_FIELDS))}
  if account.span == 0 then return parts[1] end
  for slot = 0, layout.SLOTS - 1 do
    local bucket = account.touched[slot]
    if bucket then
      local start = layout.HEADER_BYTES + slot * layout.BUCKET_BYTES
      push(parts, start > done and packed:sub(done + 1, start) or '', struct.pack(layout.BUCKET, unpack(bucket)))
      done = start + layout.BUCKET_BYTES
    end
  end
  parts[#parts + 1] = packed and packed:sub(done + 1) or ''
  return table.concat(parts)
end

-- Each change takes the next version, by which other workers find it. `on_new` hears of accounts that end.
local function save_accounts(on_new)
  local values, versions = {}, {}
  for name, account in pairs(accounts) do
    if account.changed then
      if account.ends > 0 and not account.packed then on_new(name, account.ends) end
      account.packed, meta.version = packed_account(account), meta.version + 1
      push(values, name, account.packed)
      push(versions, meta.version, name)
    end
  end
  call_with('HSET', keys.accounts, values)
  call_with('ZADD', keys.changes, versions)
end
