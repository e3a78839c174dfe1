-- Drop these sessions' design rows and their tie to a member. ARGV: the sessions.
--#include state accounts transfers
fetch(ARGV)
for _, session in ipairs(ARGV) do
  local transfer = transfer_of(session)
  if transfer then transfer.row, transfer.member, changed[session] = '', '', transfer end
end
save()
