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
-- Lua strings cannot be changed in place, so edits are kept aside and spliced in once.
local function new_ring(packed, format)
  return {packed = packed, format = format, size = struct.size(format), edits = {}}
end

local function ring_get(ring, position)
  local slot = position % terms.window
  return ring.edits[slot] or (struct.unpack(ring.format, ring.packed, slot * ring.size + 1))
end

local function ring_set(ring, position, value)
  ring.edits[position % terms.window] = value
end

local function ring_bytes(ring)
  if next(ring.edits) then
    local slots, parts, done = {}, {}, 0
    for slot in pairs(ring.edits) do slots[#slots + 1] = slot end
    table.sort(slots)
    for _, slot in ipairs(slots) do
      if done < slot * ring.size then parts[#parts + 1] = ring.packed:sub(done + 1, slot * ring.size) end
      parts[#parts + 1] = struct.pack(ring.format, ring.edits[slot])
      done = (slot + 1) * ring.size
    end
    parts[#parts + 1] = ring.packed:sub(done + 1)
    ring.packed, ring.edits = table.concat(parts), {}
  end
  return ring.packed
end

local loaded = {}

-- One scope's books, as in policy/books.py; nil for a new segment when there is no room for it.
local function books_of(scope)
  if loaded[scope] then return loaded[scope] end
  local b = {scope = scope, totals = scope == CAMPAIGN and TOTALS or SEGMENTS}
  local sums, expectations, risks =
    unpack(redis.call('HMGET', BOOKS, scope, 'expectations:' .. scope, 'risks:' .. scope))
  if not sums then
    if scope ~= CAMPAIGN and total('segments') >= terms.max_segments then return nil end
    expectations = string.rep('\0', 8 * terms.window)
    sums, risks = cmsgpack.pack(0, 0, 0, 0), expectations
  end
  b.position, b.escrow, b.expected, b.window_expected = cmsgpack.unpack(sums)
  b.expectations, b.risks = new_ring(expectations, '<d'), new_ring(risks, '<d')
  b.slack = terms.reserve + (tonumber(redis.call('HGET', b.totals, 'slack:' .. scope)) or 0)
  loaded[scope] = b
  return b
end

local window

-- The offers of the last `window` decisions, by index, and how many places each one has.
local function usage()
  if not window then
    local offers, counts = cmsgpack.unpack(redis.call('HGET', BOOKS, 'usage'))
    window = {offers = new_ring(offers, '<h'), counts = counts}
  end
  return window
end

local function place(position, offer_id)
  local w, offer = usage(), terms.indexes[offer_id] or NO_OFFER
  local leaving = ring_get(w.offers, position)
  if leaving ~= NO_OFFER then w.counts[leaving + 1] = w.counts[leaving + 1] - 1 end
  if offer ~= NO_OFFER then w.counts[offer + 1] = w.counts[offer + 1] + 1 end
  ring_set(w.offers, position, offer)
  w.changed = true
end

local function snapshot(scope)
  local b = books_of(scope)
  return b and {b.position, b.slack, b.escrow, b.expected, ring_bytes(b.expectations), ring_bytes(b.risks)} or false
end

local function save()
  for scope, b in pairs(loaded) do
    if b.changed then
      redis.call('HSET', BOOKS, scope, cmsgpack.pack(b.position, b.escrow, b.expected, b.window_expected),
        'expectations:' .. scope, ring_bytes(b.expectations), 'risks:' .. scope, ring_bytes(b.risks))
    end
  end
  if window and window.changed then
    redis.call('HSET', BOOKS, 'usage', cmsgpack.pack(ring_bytes(window.offers), window.counts))
  end
  for key, sums in pairs(added) do
    for name, amount in pairs(sums) do
      if amount ~= 0 then redis.call('HINCRBY', key, name, string.format('%.0f', amount)) end
    end
  end
end
