-- Run these commands as one step, unless the migration that they belong to has already finished.
-- ARGV: the commands, as a packed list of lists.
if redis.call('HEXISTS', keys.state, 'rules') == 1 then return 0 end
for _, command in ipairs(cmsgpack.unpack(ARGV[1])) do redis.call(unpack(command)) end
return 1
