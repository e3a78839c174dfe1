-- Ties together the events of each session that began from day {first} to day {last}.
-- The events include the neighbouring days, where such a session may have begun or ended.
with keys as (
    select session_id, position, kind, time, offer_id, quantity, revenue, late,
        position // {day} as day,
        if(kind = 'decision', time, null) as decided
    from {events}
    where kind in ('decision', 'outcome', 'expiry')
),
-- An id that comes back after the service has forgotten it starts another session.
returns as (
    select session_id, decided as began, position
    from keys
    where session_id in (
        select session_id from keys group by session_id having max(decided) - min(decided) >= {memory}
    ) and decided is not null
    qualify decided - lag(decided) over (partition by session_id order by decided) >= {memory}
)
select
    keys.session_id,
    max(keys.position) filter (kind = 'decision') as decision,
    bool_or(kind = 'expiry') as expired,
    arg_min({{'time': time, 'offer_id': offer_id, 'quantity': quantity, 'revenue': revenue, 'late': late}}, keys.position)
        filter (kind = 'outcome') as outcome
from keys asof left join returns on keys.session_id = returns.session_id and keys.position >= returns.position
group by keys.session_id, returns.began
having min(day) between {first} and {last} and bool_or(kind <> 'expiry')
