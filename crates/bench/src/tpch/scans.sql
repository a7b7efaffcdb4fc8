-- What each of the 17 TPC-H queries that read lineitem needs of it: its columns, and its filters with the
-- constants of the specification's validation run. Q1 and Q6 are whole. The others are summed up in place
-- of their joins, so that every column is read and little is sent.

-- name: Q1
select l_returnflag, l_linestatus, sum(l_quantity) as sum_qty, sum(l_extendedprice) as sum_base_price,
    sum(l_extendedprice * (1 - l_discount)) as sum_disc_price,
    sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)) as sum_charge,
    avg(l_quantity) as avg_qty, avg(l_extendedprice) as avg_price, avg(l_discount) as avg_disc,
    count(*) as count_order
from lineitem where l_shipdate <= date '1998-12-01' - interval '90' day
group by l_returnflag, l_linestatus order by l_returnflag, l_linestatus;

-- name: Q3
select max(l_orderkey), sum(l_extendedprice * (1 - l_discount))
from lineitem where l_shipdate > date '1995-03-15';

-- name: Q4
select count(*), max(l_orderkey) from lineitem where l_commitdate < l_receiptdate;

-- name: Q5
select max(l_orderkey), max(l_suppkey), sum(l_extendedprice * (1 - l_discount)) from lineitem;

-- name: Q6
select sum(l_extendedprice * l_discount) as revenue
from lineitem where l_shipdate >= date '1994-01-01' and l_shipdate < date '1994-01-01' + interval '1' year
    and l_discount between 0.06 - 0.01 and 0.06 + 0.01 and l_quantity < 24;

-- name: Q7
select max(l_orderkey), max(l_suppkey), sum(l_extendedprice * (1 - l_discount))
from lineitem where l_shipdate between date '1995-01-01' and date '1996-12-31';

-- name: Q8
select max(l_orderkey), max(l_partkey), max(l_suppkey), sum(l_extendedprice * (1 - l_discount)) from lineitem;

-- name: Q9
select max(l_orderkey), max(l_partkey), max(l_suppkey), sum(l_quantity), sum(l_extendedprice * (1 - l_discount))
from lineitem;

-- name: Q10
select max(l_orderkey), sum(l_extendedprice * (1 - l_discount)) from lineitem where l_returnflag = 'R';

-- name: Q12
select l_shipmode, count(*), max(l_orderkey)
from lineitem where l_shipmode in ('MAIL', 'SHIP') and l_commitdate < l_receiptdate and l_shipdate < l_commitdate
    and l_receiptdate >= date '1994-01-01' and l_receiptdate < date '1994-01-01' + interval '1' year
group by l_shipmode order by l_shipmode;

-- name: Q14
select max(l_partkey), sum(l_extendedprice * (1 - l_discount))
from lineitem where l_shipdate >= date '1995-09-01' and l_shipdate < date '1995-09-01' + interval '1' month;

-- name: Q15
select max(l_suppkey), sum(l_extendedprice * (1 - l_discount))
from lineitem where l_shipdate >= date '1996-01-01' and l_shipdate < date '1996-01-01' + interval '3' month;

-- name: Q17
select max(l_partkey), sum(l_quantity), sum(l_extendedprice) from lineitem;

-- name: Q18
select max(l_orderkey), sum(l_quantity) from lineitem;

-- name: Q19
select max(l_partkey), sum(l_extendedprice * (1 - l_discount))
from lineitem where l_quantity between 1 and 30 and l_shipmode in ('AIR', 'AIR REG')
    and l_shipinstruct = 'DELIVER IN PERSON';

-- name: Q20
select max(l_partkey), max(l_suppkey), sum(l_quantity)
from lineitem where l_shipdate >= date '1994-01-01' and l_shipdate < date '1994-01-01' + interval '1' year;

-- name: Q21
select count(*), max(l_orderkey), max(l_suppkey) from lineitem where l_receiptdate > l_commitdate;
