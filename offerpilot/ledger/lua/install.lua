-- Replace a campaign's settings, unless they changed since the caller read them.
-- KEYS are events.Keys, in order. ARGV: the revision that was read ('' for none), the new one, the
-- settings, the terms, the opening window, and the model and its beliefs ('' if already stored).
local STATE, BOOKS = unpack(KEYS)
local revision, before = unpack(redis.call('HMGET', STATE, 'revision', 'terms'))
if (revision or '') ~= ARGV[1] then return 0 end
local terms = cjson.decode(ARGV[4])
before = before and cjson.decode(before) or {ids = terms.ids, models = {}}

-- The window holds offers by index, which adding or retiring one changes.
local packed = redis.call('HGET', BOOKS, 'usage')
local ring, slots, counts = packed and cmsgpack.unpack(packed) or ARGV[5], {}, {}
for i in ipairs(terms.ids) do counts[i] = 0 end
for slot = 1, terms.window do
  local offer = terms.indexes[before.ids[struct.unpack('<h', ring, 2 * slot - 1) + 1]]
  if offer then counts[offer + 1] = counts[offer + 1] + 1 end
  slots[slot] = struct.pack('<h', offer or -1)
end
redis.call('HSET', BOOKS, 'usage', cmsgpack.pack(table.concat(slots), counts))

for version in pairs(before.models) do
  if not terms.models[version] then redis.call('HDEL', STATE, 'model:' .. version, 'beliefs:' .. version) end
end
if ARGV[6] ~= '' then
  redis.call('HSETNX', STATE, 'model:' .. terms.model, ARGV[6])
  redis.call('HSETNX', STATE, 'beliefs:' .. terms.model, ARGV[7])
end
redis.call('HSET', STATE, 'revision', ARGV[2], 'learned', ARGV[2], 'settings', ARGV[3], 'terms', ARGV[4])
return 1
