-- Replace a campaign's settings, unless they changed since the caller read them.
-- ARGV: the revision that was read ('' for none), the new one, the settings and the ledger's rules; a packed
-- list of the models to keep, the opening meta record and the opening window; then the newest model and
-- its posterior ('' if already stored).
local revision, has_books = unpack(redis.call('HMGET', keys.state, 'revision', 'meta'))
if (revision or '') ~= ARGV[1] then return 0 end
local versions, opening, window = unpack(cmsgpack.unpack(ARGV[5]))

if not has_books then
  redis.call('DEL', keys.usage)
  redis.call('RPUSH', keys.usage, unpack(window))
  redis.call('HSET', keys.state, 'meta', cmsgpack.pack(opening))
end
local kept = {}
for _, version in ipairs(versions) do kept[version] = true end
for _, field in ipairs(redis.call('HKEYS', keys.state)) do
  local version = field:match('^model:(.*)')
  if version and not kept[version] then redis.call('HDEL', keys.state, field, 'beliefs:' .. version) end
end
if ARGV[6] ~= '' then
  redis.call('HSETNX', keys.state, 'model:' .. versions[#versions], ARGV[6])
  redis.call('HSETNX', keys.state, 'beliefs:' .. versions[#versions], ARGV[7])
end
redis.call('HSET', keys.state, 'revision', ARGV[2], 'settings', ARGV[3], 'rules', ARGV[4])
return 1
