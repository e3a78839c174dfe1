-- What every script starts from. Lua cannot roll back, so changes gather in memory and are written last.
-- Records are arrays, and scripts.py turns a name such as `leg.hold` or `keys.state` into its index.
local call, pack, unpacked, floor, max = redis.call, cmsgpack.pack, cmsgpack.unpack, math.floor, math.max

local revision, rules, meta, learned = unpack(call('HMGET', keys.state, 'revision', 'rules', 'meta', 'learned'))
if not rules then return redis.error_reply('NOCAMPAIGN Redis does not hold this campaign') end
rules, meta = unpacked(rules), unpacked(meta)

local clock = call('TIME')
local now = clock[1] + clock[2] / 1e6

local function call_with(command, key, arguments)
  for first = 1, #arguments, layout.MAX_ARGUMENTS do
    call(command, key, unpack(arguments, first, math.min(first + layout.MAX_ARGUMENTS - 1, #arguments)))
  end
end

local function push(list, first, second)
  local last = #list
  list[last + 1], list[last + 2] = first, second
end
