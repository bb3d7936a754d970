select id, region, total * {{ var('rate', 1) }} as total from {{ source('sales', 'orders') }}
