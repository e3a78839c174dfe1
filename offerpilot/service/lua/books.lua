-- The books of the campaign and its segments. Changes gather in memory, and `save` writes them.
-- KEYS are events.Keys, in order. Money is whole numbers, summed by HINCRBY so that it stays exact.
local STATE, BOOKS, TOTALS, SEGMENTS, SESSIONS, MEMBERS, ARRIVALS, LESSONS, HISTORY, EVENTS, ARCHIVED =
  unpack(KEYS)
local CAMPAIGN, NO_OFFER = 'campaign', -1

local revision, learned, terms = unpack(redis.call('HMGET', STATE, 'revision', 'learned', 'terms'))
if not revision then return redis.error_reply('NOCAMPAIGN Redis does not hold this campaign') end
terms = cjson.decode(terms)

local stored, added = {}, {[TOTALS] = {}, [SEGMENTS] = {}}

local function count(name, amount, key)
  local sums = added[key or TOTALS]
  sums[name] = (sums[name] or 0) + amount
end

local function total(name)
  stored[name] = stored[name] or tonumber(redis.call('HGET', TOTALS, name)) or 0
  return stored[name] + (added[TOTALS][name] or 0)
end

-- A ring is a packed array that holds the decision made at position p in slot p % window.
local function ring_get(ring, format, position)
  return (struct.unpack(format, ring, position % terms.window * struct.size(format) + 1))
end

local function ring_set(ring, format, position, value)
  local start = position % terms.window * struct.size(format)
  return ring:sub(1, start) .. struct.pack(format, value) .. ring:sub(start + struct.size(format) + 1)
end

local loaded = {}

-- One scope's books, as in policy/books.py; nil for a new segment when there is no room for it.
local function books_of(scope)
  if loaded[scope] then return loaded[scope] end
  local b = {scope = scope, sums = scope == CAMPAIGN and TOTALS or SEGMENTS}
  local packed = redis.call('HGET', BOOKS, scope)
  if packed then
    b.position, b.escrow, b.expected, b.window_expected, b.expectations, b.risks = cmsgpack.unpack(packed)
  elseif scope == CAMPAIGN or total('segments') < terms.max_segments then
    local zeros = string.rep('\0', 8 * terms.window)
    b.position, b.escrow, b.expected, b.window_expected, b.expectations, b.risks = 0, 0, 0, 0, zeros, zeros
  else
    return nil
  end
  b.slack = terms.reserve + (tonumber(redis.call('HGET', b.sums, 'slack:' .. scope)) or 0)
  loaded[scope] = b
  return b
end

local window

-- The offers of the last `window` decisions, by index, and how many places each one has.
local function usage()
  if not window then
    window = {}
    window.offers, window.counts = cmsgpack.unpack(redis.call('HGET', BOOKS, 'usage'))
  end
  return window
end

local function place(position, offer_id)
  local w, offer = usage(), terms.indexes[offer_id] or NO_OFFER
  local leaving = ring_get(w.offers, '<h', position)
  if leaving ~= NO_OFFER then w.counts[leaving + 1] = w.counts[leaving + 1] - 1 end
  if offer ~= NO_OFFER then w.counts[offer + 1] = w.counts[offer + 1] + 1 end
  w.offers, w.changed = ring_set(w.offers, '<h', position, offer), true
end

local function snapshot(scope)
  local b = books_of(scope)
  return b and {b.position, b.slack, b.escrow, b.expected, b.expectations, b.risks} or false
end

local function save()
  for scope, b in pairs(loaded) do
    if b.changed then
      local packed = cmsgpack.pack(b.position, b.escrow, b.expected, b.window_expected, b.expectations, b.risks)
      redis.call('HSET', BOOKS, scope, packed)
    end
  end
  if window and window.changed then
    redis.call('HSET', BOOKS, 'usage', cmsgpack.pack(window.offers, window.counts))
  end
  for key, sums in pairs(added) do
    for name, amount in pairs(sums) do
      if amount ~= 0 then redis.call('HINCRBY', key, name, string.format('%.0f', amount)) end
    end
  end
end
