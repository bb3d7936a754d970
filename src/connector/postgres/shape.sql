-- All that plait must know of each of the tables $1, as the publication $2 sends them. It reads the catalog's own tables
-- where it can, since functions and views look past the transaction's snapshot.
WITH RECURSIVE tree (root, oid, attached_by, was_born_attached) AS (
    SELECT oid, oid, '{}'::int8[], true FROM pg_class WHERE oid = ANY ($1)
    UNION ALL
    -- ATTACH PARTITION writes the columns' rows again. PARTITION OF leaves them as CREATE wrote them.
    SELECT tree.root, i.inhrelid, attached_by || i.xmin::text::int8, was_born_attached AND EXISTS (
        SELECT FROM pg_attribute a JOIN pg_attribute own ON own.attrelid = a.attrelid AND own.attname = 'tableoid'
        WHERE a.attrelid = i.inhrelid AND a.attnum > 0 AND a.xmin = own.xmin AND a.cmin = own.cmin)
    FROM tree JOIN pg_class p ON p.oid = tree.oid AND p.relkind = 'p' JOIN pg_inherits i ON i.inhparent = p.oid
), published AS (
    -- Before version 15 the view has neither a filter nor a list of columns.
    SELECT c.oid, to_jsonb(t) AS terms
    FROM pg_publication_tables t
    JOIN pg_namespace n ON n.nspname = t.schemaname
    JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = t.tablename
    WHERE t.pubname = $2 AND c.oid IN (SELECT oid FROM tree)
), layers (root, number, type, modifier, is_array, depth) AS (
    SELECT attrelid, attnum, atttypid, atttypmod, false, 0 FROM pg_attribute WHERE attrelid = ANY ($1) AND attnum > 0
    UNION ALL
    SELECT root, number, CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.typelem END,
           CASE t.typtype WHEN 'd' THEN t.typtypmod ELSE modifier END, is_array OR t.typtype <> 'd', depth + 1
    FROM layers JOIN pg_type t ON t.oid = layers.type
    WHERE t.typtype = 'd' OR t.typinput = 'array_in'::regproc AND t.typlen = -1 AND t.typdelim = ',' AND NOT is_array
), columns AS (
    SELECT DISTINCT ON (root, number) * FROM layers ORDER BY root, number, depth DESC
), keys AS (
    SELECT i.indrelid, i.indisprimary, i.indisreplident,
           ARRAY(SELECT a.attname FROM unnest(i.indkey) WITH ORDINALITY k (number, place)
                 JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = k.number
                 WHERE k.place <= i.indnkeyatts ORDER BY k.place) AS names
    FROM pg_index i
    WHERE i.indrelid IN (SELECT oid FROM tree) AND i.indimmediate AND (i.indisprimary OR i.indisreplident)
)
SELECT json_build_object(
    'oid', r.oid::int8,
    'schema', n.nspname,
    'name', r.relname,
    'kind', r.relkind,
    'primary_key', (SELECT names FROM keys WHERE indrelid = r.oid AND indisprimary),
    'columns', (
        SELECT coalesce(json_agg(json_build_object(
            'number', a.attnum, 'name', a.attname, 'declared_type', a.atttypid::int8,
            'base_type', c.type::int8, 'modifier', c.modifier, 'is_array', c.is_array,
            'labels', array_remove(ARRAY(SELECT oid || ' ' || enumlabel FROM pg_enum WHERE enumtypid = c.type ORDER BY oid)
                || (SELECT array_agg(attnum ORDER BY attnum)::text FROM pg_type t JOIN pg_attribute ON attrelid = typrelid
                    WHERE t.oid = c.type AND NOT attisdropped HAVING count(*) > 0), NULL)
        ) ORDER BY a.attnum), '[]')
        FROM pg_attribute a JOIN columns c ON c.root = a.attrelid AND c.number = a.attnum
        WHERE a.attrelid = r.oid AND NOT a.attisdropped AND a.attgenerated = ''
          AND coalesce((SELECT nullif(terms -> 'attnames', 'null') ? a.attname FROM published WHERE oid = r.oid), true)),
    'generated', ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = r.oid AND attgenerated <> '' AND NOT attisdropped),
    'filter', (SELECT terms ->> 'rowfilter' FROM published WHERE oid = r.oid),
    'is_sent_whole', r.oid IN (SELECT oid FROM published),
    'memberships', ARRAY(
        SELECT m.oid::int8 FROM pg_publication_rel m JOIN pg_publication p ON p.oid = m.prpubid
        WHERE p.pubname = $2 AND m.prrelid = r.oid) || ARRAY(SELECT xmin::text::int8 FROM pg_publication WHERE pubname = $2),
    'tree', ARRAY(SELECT oid::int8 FROM tree WHERE root = r.oid ORDER BY 1),
    'leaves', (
        SELECT coalesce(json_object_agg(l.oid, json_build_object(
            'name', l.oid::regclass::text,
            'file', l.relfilenode::int8,
            'is_logged', l.relkind = 'r' AND l.relpersistence = 'p',
            'is_sent', EXISTS (SELECT FROM published WHERE oid = l.oid AND terms ->> 'rowfilter' IS NULL),
            'sends_old_rows', l.relreplident = 'f',
            'identity', (SELECT names FROM keys WHERE indrelid = l.oid
                         AND CASE l.relreplident WHEN 'i' THEN indisreplident WHEN 'd' THEN indisprimary END),
            'attached_by', attached_by,
            'was_born_attached', was_born_attached,
            'column_writers', ARRAY(
                SELECT DISTINCT xmin::text::int8 FROM pg_attribute WHERE attrelid = l.oid AND attnum > 0 ORDER BY 1)
        )), '{}')
        FROM tree JOIN pg_class l ON l.oid = tree.oid WHERE tree.root = r.oid AND l.relkind <> 'p')
)::text
FROM pg_class r JOIN pg_namespace n ON n.oid = r.relnamespace
WHERE r.oid = ANY ($1)
