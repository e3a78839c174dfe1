-- Publish what was learned and drop its journal entries in one step, unless someone else published first.
-- ARGV: the token that was built on, the first journal entry still needed, the monitors by account,
-- then the fields of the state to set, among them the new token.
--#include state accounts
if (learned or '') ~= ARGV[1] then return 0 end
local monitors = unpacked(ARGV[3])
for i = 1, #monitors, 2 do
  local account = account_of(monitors[i])
  account.judged, account.windows, account.breached, account.credit, account.variance =
    struct.unpack('<ddddd', monitors[i + 1])
  account.changed = account.count > 0
end
save_accounts()
call_with('HSET', keys.monitors, monitors)
call('LTRIM', keys.journal, ARGV[2] - (call('HGET', keys.state, 'journal_start') or 0), -1)
call('HSET', keys.state, 'meta', pack(meta), 'journal_start', ARGV[2], unpack(ARGV, 4))
return 1
