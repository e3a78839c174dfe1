-- Ties together the events of each session that began from position {first} up to {end}.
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
numbered as not materialized (
    select *, coalesce(len(list_filter(starts, lambda start: start <= position)), 0) as visit
    from {events} left join returns using (session_id)
),
links as (
    select
        session_id,
        visit,
        min(time) as began,
        max(if(kind = 'decision', position, null)) as decision,
        min(if(kind = 'outcome', position, null)) as report,
        bool_or(kind = 'expiry') as expired
    from numbered
    where kind in ('decision', 'outcome', 'expiry')
    group by session_id, visit
    having min(position) >= {first} and min(position) < {end}
        and (decision is not null or (report is not null and min(position) >= {orphans_from}))
),
-- A failover can lose a purchase that is already archived, and the caller then sends it again.
-- Money is added as decimals, read from the shortest text of each double, so that it stays exact.
purchases as (
    select session_id, visit, position, time, offer_id, quantity, unfilled, late,
        revenue::varchar::decimal(38, 18) as revenue
    from numbered
    where kind = 'outcome' and (quantity > 0 or unfilled > 0)
    qualify position = max(position) over (partition by session_id, visit, purchase_id, quantity, unfilled)
),
sales as (
    select session_id, visit, min(position) as report, sum(quantity) as quantity, sum(revenue) as revenue,
        sum(unfilled) as unfilled, bool_or(late) as late
    from purchases
    group by session_id, visit
),
-- A refund names its session by the time of the decision, which an orphaned outcome only follows.
refunded as (
    select links.session_id, visit, sum(quantity) as quantity, sum(revenue) as revenue
    from links join refunds on links.session_id = refunds.session_id
        and refunds.began - links.began < {memory} / 2
        and links.began - refunds.began < if(decision is null, {memory}, {memory} / 2)
    group by links.session_id, visit
)
select
    decision,
    expired,
    if(decision is null, links.session_id, null) as orphan_id,
    if(links.report is null, null, struct_pack(
        time := reports.time,
        offer_id := reports.offer_id,
        late := coalesce(sales.late, false),
        bought := coalesce(sales.quantity, 0),
        paid := coalesce(sales.revenue::varchar::double, 0),
        unfilled := coalesce(sales.unfilled, 0),
        refunded_quantity := coalesce(refunded.quantity, 0),
        refunded_revenue := coalesce(refunded.revenue::varchar::double, 0),
        revenue := coalesce((sales.revenue - coalesce(refunded.revenue, 0))::varchar::double, 0)
    )) as outcome
from links
left join sales using (session_id, visit)
left join refunded on refunded.session_id = sales.session_id and refunded.visit = sales.visit
left join (from {events} where kind = 'outcome') as reports
    on reports.position = coalesce(sales.report, links.report)
