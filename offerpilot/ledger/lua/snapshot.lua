-- What a caller must be sent to bring its copy of the books up to date.
local CHANGES_PAGE = 1000

-- `before` is the version and position that this script found, and `placed` the labels that it added.
local function snapshot(batch, version_before, position_before, placed)
  local found, version = {}, meta.version
  for _, name in ipairs(batch.named) do account_of(name) end
  if batch.version ~= version_before then
    local since = batch.version > version_before and 0 or batch.version
    local page = call('ZRANGE', keys.changes, string.format('(%.0f', since), '+inf', 'BYSCORE', 'LIMIT', 0, CHANGES_PAGE, 'WITHSCORES')
    for i = 1, #page, 2 do
      if not accounts[page[i]] then push(found, page[i], call('HGET', keys.accounts, page[i])) end
    end
    if #page == 2 * CHANGES_PAGE then version = tonumber(page[#page]) end
  end
  for name, account in pairs(accounts) do push(found, name, account.packed) end
  if batch.position ~= position_before then
    local missed = batch.position >= 0 and batch.position < position_before and meta.position - batch.position
    placed = call('LRANGE', keys.usage, -math.min(missed or rules.window, rules.window), -1)
  end
  local outlook = learned and batch.outlook ~= learned and {learned, call('HGET', keys.state, 'outlook')}
  return {revision, now, version, version == meta.version, found, position_before, meta.position, placed, outlook}
end
