-- Ties together the events of each session that began from day {first} to day {last}.
-- The events include the neighbouring days, where such a session may have begun or ended.
with decisions as not materialized (
    select session_id, position, time from {events} where kind = 'decision'
),
-- An id that comes back after the service has forgotten it starts another session.
returns as (
    select session_id, list(position) as starts
    from (
        from decisions
        where hash(session_id) in (
            select hash(session_id) from decisions group by 1 having max(time) - min(time) >= {memory}
        )
        qualify time - lag(time) over (partition by session_id order by time) >= {memory}
    )
    group by session_id
),
links as (
    select
        max(if(kind = 'decision', position, null)) as decision,
        min(if(kind = 'outcome', position, null)) as report,
        bool_or(kind = 'expiry') as expired
    from {events} left join returns using (session_id)
    where kind in ('decision', 'outcome', 'expiry')
    group by session_id, len(list_filter(starts, lambda start: start <= position))
    having min(position) // {day} between {first} and {last} and coalesce(decision, report) is not null
)
select
    decision,
    expired,
    if(decision is null, session_id, null) as orphan_id,
    if(report is null, null, struct_pack(time, offer_id, quantity, revenue, late)) as outcome
from links left join (from {events} where kind = 'outcome') on position = report
