-- Transfers and members' claims, as in transfers.py, and all that a change to them leaves behind.
local stored, transfers, changed, claims = {}, {}, {}, {}
local tallies, events, chores, offered, notices = {}, {}, {}, {}, {}

local function fetch(sessions)
  for first = 1, #sessions, layout.MAX_ARGUMENTS do
    local last = math.min(first + layout.MAX_ARGUMENTS - 1, #sessions)
    local found = call('HMGET', keys.transfers, unpack(sessions, first, last))
    for i = 1, #found do stored[sessions[first + i - 1]] = found[i] end
  end
end

-- Of a session that was fetched.
local function transfer_of(session)
  if not transfers[session] and stored[session] then transfers[session] = unpacked(stored[session]) end
  return transfers[session]
end

local function count(name, amount)
  tallies[name] = (tallies[name] or 0) + amount
end

local function schedule(kind, time, id)
  local due = math.ceil(time * layout.CHORES_A_SECOND)
  local times = chores[kind] or {}
  local ids = times[due] or {}
  chores[kind], times[due], ids[#ids + 1] = times, ids, id
end

local function claim_of(member)
  if claims[member] == nil then
    local packed = call('HGET', keys.claims, member)
    claims[member] = packed and unpacked(packed)
  end
  return claims[member]
end

local function notify(transfer, at, accepted, amount)
  if transfer.serial ~= layout.NO_SERIAL then
    notices[#notices + 1] =
      {transfer.serial, transfer.scope, at - transfer.at, accepted, amount, accepted > 0 and transfer.row or ''}
  end
end

local function close(session, transfer, state)
  if transfer.state == layout.OPEN then
    release(transfer.legs)
    local claim = transfer.member ~= '' and claim_of(transfer.member)
    if claim then claim.open = claim.open - 1 end
    transfer.member = ''
  end
  transfer.state, changed[session] = state, transfer
end

local function expire(session, transfer)
  close(session, transfer, layout.EXPIRED)
  count('expired', 1)
  notify(transfer, now, 0, 0)
  push(events, 'expiry', string.format('{"session_id":%s,"time":%.6f}', cjson.encode(session), now))
end

local function save()
  save_accounts(function(name, ends) schedule('account', ends, name) end)
  local values, standing, lapsed = {}, {}, {}
  for session, transfer in pairs(changed) do push(values, session, pack(transfer)) end
  call_with('HSET', keys.transfers, values)
  for member, claim in pairs(claims) do
    if claim and (claim.open > 0 or (claim.sticky and claim.lapses > now)) then
      push(standing, member, pack(claim))
    elseif claim then
      lapsed[#lapsed + 1] = member
    end
  end
  call_with('HSET', keys.claims, standing)
  call_with('HDEL', keys.claims, lapsed)
  for kind, times in pairs(chores) do
    for due, ids in pairs(times) do
      call('ZADD', kind == 'expire' and keys.deadlines or keys.chores, due / layout.CHORES_A_SECOND, pack(kind, due, ids))
    end
  end
  for name, amount in pairs(tallies) do call('HINCRBY', keys.tallies, name, amount) end
  if #offered + #notices > 0 then call('RPUSH', keys.journal, pack({offered, notices})) end
  for i = 1, #events, 2 do
    call('XADD', keys.events, '*', 'v', layout.EVENT_FORMAT, 'kind', events[i], 'data', events[i + 1])
  end
  call('HSET', keys.state, 'meta', pack(meta))
end
