{{ config(materialized='table') }}

select max(total) as total from {{ ref('by_country') }}
