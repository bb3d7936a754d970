{{ config(materialized='materialized_view', indexes=[{'columns': ['country']}]) }}

select country, sum(total) as total
from {{ ref('orders') }} join {{ ref('regions') }} using (region)
group by country
