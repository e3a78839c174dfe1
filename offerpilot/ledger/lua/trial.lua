-- Try each kind of command that a commit needs, on a key of its own. A commit that was refused half way
-- could not be rolled back.
local key = keys.state .. ':trial'
redis.call('TIME')
for _, steps in ipairs({
  {{'HSET', 'a', 1}, {'HINCRBY', 'a', 1}, {'HGET', 'a'}, {'HMGET', 'a'}, {'HDEL', 'a'}},
  {{'RPUSH', 'a'}, {'LRANGE', 0, 0}, {'LTRIM', 1, 0}},
  {{'ZADD', 1, 'a'}, {'ZRANGE', 0, 0}, {'ZREM', 'a'}},
  {{'XADD', '*', 'a', 1}, {'XRANGE', '-', '+'}, {'XTRIM', 'MAXLEN', 0}},
}) do
  for _, step in ipairs(steps) do
    local reply = redis.pcall(step[1], key, unpack(step, 2))
    if type(reply) == 'table' and reply.err then
      redis.call('DEL', key)
      return redis.error_reply('ERR it refuses ' .. step[1] .. ' in a script: ' .. reply.err)
    end
  end
  redis.call('DEL', key)
end
