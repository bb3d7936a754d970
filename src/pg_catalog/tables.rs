//! The tables of `pg_catalog` and `information_schema`, with the columns that they have in PostgreSQL 16.
//!
//! Those about things that plait lacks, such as triggers, are here so that a client finds them empty.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::DataType;

use super::rows::Row;
use super::{Catalog, information_schema as standard, relation_rows, routines, server_rows};
use crate::catalog::{Origin, Relation};
use crate::repr::object_id::{OID, OidAlias, vector_of};
use crate::repr::types::{schema_of, timestamp_with_zone};
use crate::sql::Kind;

pub(super) const PG_CLASS_OID: u32 = 1259;
pub(super) const PG_REWRITE_OID: u32 = 2618;
/// The rows of `pg_get_keywords()`.
pub const KEYWORDS_TABLE: &str = "pg_catalog.pg_keywords";

type Rows = fn(&Catalog) -> Vec<Row>;

const NONE: Rows = |_| Vec::new();

/// Each one's oid, name, rows and columns. A column is its name, its type unless that is text, and what it holds unless a
/// row says otherwise. Without that, a number is 0, a boolean is false, and anything else is NULL, as is a `count`.
const PG_CATALOG: &[(u32, &str, Rows, &str)] = &[
    (2601, "pg_am", server_rows::access_methods, "oid oid, amname, amhandler regproc, amtype"),
    (2604, "pg_attrdef", relation_rows::defaults, "oid oid, adrelid oid, adnum int2, adbin"),
    (
        1249,
        "pg_attribute",
        relation_rows::attributes,
        "attrelid oid, attname, atttypid oid, attlen int2, attnum int2, attcacheoff int4=-1, atttypmod int4, \
         attndims int2, attbyval bool, attalign=i, attstorage, attcompression=, attnotnull bool, atthasdef bool, \
         atthasmissing bool, attidentity=, attgenerated, attisdropped bool, attislocal bool=true, attinhcount int2, \
         attstattarget int2=-1, attcollation oid, attacl text[], attoptions text[], attfdwoptions text[], attmissingval",
    ),
    (
        1261,
        "pg_auth_members",
        NONE,
        "oid oid, roleid oid, member oid, grantor oid, admin_option bool, inherit_option bool, set_option bool",
    ),
    (
        PG_CLASS_OID,
        "pg_class",
        relation_rows::classes,
        "oid oid, relname, relnamespace oid, reltype oid, reloftype oid, relowner oid, relam oid, relfilenode oid, \
         reltablespace oid, relpages int4, reltuples float4=-1, relallvisible int4, reltoastrelid oid, relhasindex bool, \
         relisshared bool, relpersistence=p, relkind, relnatts int2, relchecks int2, relhasrules bool, \
         relhastriggers bool, relhassubclass bool, relrowsecurity bool, relforcerowsecurity bool, \
         relispopulated bool=true, relreplident, relispartition bool, relrewrite oid, relfrozenxid oid, relminmxid oid, \
         relacl text[], reloptions text[], relpartbound",
    ),
    (
        3456,
        "pg_collation",
        server_rows::collations,
        "oid oid, collname, collnamespace oid, collowner oid, collprovider, collisdeterministic bool=true, \
         collencoding int4=-1, collcollate, collctype, colliculocale, collicurules, collversion",
    ),
    (
        2606,
        "pg_constraint",
        relation_rows::constraints,
        "oid oid, conname, connamespace oid, contype=p, condeferrable bool, condeferred bool, convalidated bool=true, \
         conrelid oid, contypid oid, conindid oid, conparentid oid, confrelid oid, confupdtype= , confdeltype= , \
         confmatchtype= , conislocal bool=true, coninhcount int2, connoinherit bool=true, conkey int2[], confkey int2[], \
         conpfeqop oid[], conppeqop oid[], conffeqop oid[], confdelsetcols int2[], conexclop oid[], conbin",
    ),
    (
        1262,
        "pg_database",
        server_rows::databases,
        "oid oid, datname, datdba oid, encoding int4=6, datlocprovider=c, datistemplate bool, datallowconn bool=true, \
         datconnlimit int4=-1, datfrozenxid oid, datminmxid oid, dattablespace oid, datcollate=C, datctype=C.UTF-8, \
         daticulocale, daticurules, datcollversion, datacl text[]",
    ),
    (
        2608,
        "pg_depend",
        relation_rows::dependencies,
        "classid oid, objid oid, objsubid int4, refclassid oid, refobjid oid, refobjsubid int4, deptype",
    ),
    (2609, "pg_description", NONE, "objoid oid, classoid oid, objsubid int4, description"),
    (3501, "pg_enum", NONE, "oid oid, enumtypid oid, enumsortorder float4, enumlabel"),
    (
        3079,
        "pg_extension",
        NONE,
        "oid oid, extname, extowner oid, extnamespace oid, extrelocatable bool, extversion, extconfig oid[], \
         extcondition text[]",
    ),
    (
        1417,
        "pg_foreign_server",
        NONE,
        "oid oid, srvname, srvowner oid, srvfdw oid, srvtype, srvversion, srvacl text[], srvoptions text[]",
    ),
    (3118, "pg_foreign_table", NONE, "ftrelid oid, ftserver oid, ftoptions text[]"),
    (
        2610,
        "pg_index",
        relation_rows::indexes,
        "indexrelid oid, indrelid oid, indnatts int2, indnkeyatts int2, indisunique bool, indnullsnotdistinct bool, \
         indisprimary bool, indisexclusion bool, indimmediate bool=true, indisclustered bool, indisvalid bool=true, \
         indcheckxmin bool, indisready bool=true, indislive bool=true, indisreplident bool, indkey int2vector, \
         indcollation oidvector, indclass oidvector, indoption int2vector, indexprs, indpred",
    ),
    (12_000, "pg_indexes", relation_rows::index_list, "schemaname, tablename, indexname, tablespace, indexdef"),
    (2611, "pg_inherits", NONE, "inhrelid oid, inhparent oid, inhseqno int4, inhdetachpending bool"),
    (12_001, "pg_keywords", server_rows::keywords, "word, catcode=R, barelabel bool, catdesc=reserved, baredesc"),
    (
        2612,
        "pg_language",
        routines::languages,
        "oid oid, lanname, lanowner oid, lanispl bool, lanpltrusted bool, lanplcallfoid oid, laninline oid, \
         lanvalidator oid, lanacl text[]",
    ),
    (
        12_002,
        "pg_matviews",
        relation_rows::materialized_view_list,
        "schemaname, matviewname, matviewowner, tablespace, hasindexes bool, ispopulated bool=true, definition",
    ),
    (2615, "pg_namespace", server_rows::namespaces, "oid oid, nspname, nspowner oid, nspacl text[]"),
    (
        2616,
        "pg_opclass",
        NONE,
        "oid oid, opcmethod oid, opcname, opcnamespace oid, opcowner oid, opcfamily oid, opcintype oid, \
         opcdefault bool, opckeytype oid",
    ),
    (
        3350,
        "pg_partitioned_table",
        NONE,
        "partrelid oid, partstrat, partnatts int2, partdefid oid, partattrs int2vector, partclass oidvector, \
         partcollation oidvector, partexprs",
    ),
    (
        3256,
        "pg_policy",
        NONE,
        "oid oid, polname, polrelid oid, polcmd, polpermissive bool, polroles oid[], polqual, polwithcheck",
    ),
    (
        1255,
        "pg_proc",
        routines::procedures,
        "oid oid, proname, pronamespace oid, proowner oid, prolang oid, procost float4=1, prorows float4, \
         provariadic oid, prosupport regproc, prokind, prosecdef bool, proleakproof bool, proisstrict bool, \
         proretset bool, provolatile=v, proparallel=s, pronargs int2, pronargdefaults int2, prorettype oid, \
         proargtypes oidvector, proallargtypes oid[], proargmodes text[], proargnames text[], proargdefaults, \
         protrftypes oid[], prosrc, probin, prosqlbody, proconfig text[], proacl text[]",
    ),
    (
        6104,
        "pg_publication",
        NONE,
        "oid oid, pubname, pubowner oid, puballtables bool, pubinsert bool, pubupdate bool, pubdelete bool, \
         pubtruncate bool, pubviaroot bool",
    ),
    (6237, "pg_publication_namespace", NONE, "oid oid, pnpubid oid, pnnspid oid"),
    (6106, "pg_publication_rel", NONE, "oid oid, prpubid oid, prrelid oid, prqual, prattrs int2vector"),
    (
        3541,
        "pg_range",
        NONE,
        "rngtypid oid, rngsubtype oid, rngmultitypid oid, rngcollation oid, rngsubopc oid, rngcanonical regproc, \
         rngsubdiff regproc",
    ),
    (
        PG_REWRITE_OID,
        "pg_rewrite",
        relation_rows::rules,
        "oid oid, rulename=_RETURN, ev_class oid, ev_type=1, ev_enabled=O, is_instead bool=true, ev_qual, ev_action",
    ),
    (
        12_003,
        "pg_roles",
        server_rows::roles,
        "rolname, rolsuper bool=true, rolinherit bool=true, rolcreaterole bool, rolcreatedb bool, rolcanlogin bool=true, \
         rolreplication bool, rolconnlimit int4=-1, rolpassword=********, rolvaliduntil timestamptz, rolbypassrls bool, \
         rolconfig text[], oid oid",
    ),
    (
        2224,
        "pg_sequence",
        NONE,
        "seqrelid oid, seqtypid oid, seqstart int8, seqincrement int8, seqmax int8, seqmin int8, seqcache int8, \
         seqcycle bool",
    ),
    (
        12_004,
        "pg_settings",
        server_rows::settings,
        "name, setting, unit, category, short_desc, extra_desc, context, vartype, source, min_val, max_val, \
         enumvals text[], boot_val, reset_val, sourcefile, sourceline count, pending_restart bool",
    ),
    (2396, "pg_shdescription", NONE, "objoid oid, classoid oid, description"),
    (
        3381,
        "pg_statistic_ext",
        NONE,
        "oid oid, stxrelid oid, stxname, stxnamespace oid, stxowner oid, stxstattarget int4, stxkeys int2vector, \
         stxkind text[], stxexprs",
    ),
    (
        12_005,
        "pg_stats",
        NONE,
        "schemaname, tablename, attname, inherited bool, null_frac float4, avg_width int4, n_distinct float4, \
         most_common_vals, most_common_freqs float4[], histogram_bounds, correlation float4",
    ),
    (
        12_006,
        "pg_tables",
        relation_rows::table_list,
        "schemaname, tablename, tableowner, tablespace, hasindexes bool, hasrules bool, hastriggers bool, \
         rowsecurity bool",
    ),
    (
        1213,
        "pg_tablespace",
        server_rows::tablespaces,
        "oid oid, spcname, spcowner oid, spcacl text[], spcoptions text[]",
    ),
    (
        2620,
        "pg_trigger",
        NONE,
        "oid oid, tgrelid oid, tgparentid oid, tgname, tgfoid oid, tgtype int2, tgenabled, tgisinternal bool, \
         tgconstrrelid oid, tgconstrindid oid, tgconstraint oid, tgdeferrable bool, tginitdeferred bool, tgnargs int2, \
         tgattr int2vector, tgargs bytea, tgqual, tgoldtable, tgnewtable",
    ),
    (
        1247,
        "pg_type",
        routines::types,
        "oid oid, typname, typnamespace oid, typowner oid, typlen int2, typbyval bool, typtype, typcategory, \
         typispreferred bool, typisdefined bool=true, typdelim=,, typrelid oid, typsubscript regproc, typelem oid, \
         typarray oid, typinput regproc, typoutput regproc, typreceive regproc, typsend regproc, typmodin regproc, \
         typmodout regproc, typanalyze regproc, typalign=i, typstorage, typnotnull bool, typbasetype oid, \
         typtypmod int4=-1, typndims int4, typcollation oid, typdefaultbin, typdefault, typacl text[]",
    ),
    (
        12_007,
        "pg_user",
        server_rows::users,
        "usename, usesysid oid, usecreatedb bool, usesuper bool=true, userepl bool, usebypassrls bool, passwd=********, \
         valuntil timestamptz, useconfig text[]",
    ),
    (12_008, "pg_views", relation_rows::view_list, "schemaname, viewname, viewowner, definition"),
];

const INFORMATION_SCHEMA: &[(u32, &str, Rows, &str)] = &[
    (12_100, "check_constraints", NONE, "constraint_catalog, constraint_schema, constraint_name, check_clause"),
    (
        12_101,
        "columns",
        standard::columns,
        "table_catalog, table_schema, table_name, column_name, ordinal_position count, column_default, is_nullable, \
         data_type, character_maximum_length count, character_octet_length count, numeric_precision count, \
         numeric_precision_radix count, numeric_scale count, datetime_precision count, interval_type, \
         interval_precision count, character_set_catalog, character_set_schema, character_set_name, collation_catalog, \
         collation_schema, collation_name, domain_catalog, domain_schema, domain_name, udt_catalog, \
         udt_schema=pg_catalog, udt_name, scope_catalog, scope_schema, scope_name, maximum_cardinality count, \
         dtd_identifier, is_self_referencing=NO, is_identity=NO, identity_generation, identity_start, \
         identity_increment, identity_maximum, identity_minimum, identity_cycle=NO, is_generated, \
         generation_expression, is_updatable",
    ),
    (
        12_102,
        "constraint_column_usage",
        standard::constraint_columns,
        "table_catalog, table_schema, table_name, column_name, constraint_catalog, constraint_schema, constraint_name",
    ),
    (
        12_103,
        "key_column_usage",
        standard::key_columns,
        "constraint_catalog, constraint_schema, constraint_name, table_catalog, table_schema, table_name, column_name, \
         ordinal_position count, position_in_unique_constraint count",
    ),
    (
        12_104,
        "parameters",
        standard::parameters,
        "specific_catalog, specific_schema, specific_name, ordinal_position count, parameter_mode=IN, is_result=NO, \
         parameter_name, data_type, udt_catalog, udt_schema=pg_catalog, udt_name, parameter_default",
    ),
    (
        12_105,
        "referential_constraints",
        NONE,
        "constraint_catalog, constraint_schema, constraint_name, unique_constraint_catalog, unique_constraint_schema, \
         unique_constraint_name, match_option, update_rule, delete_rule",
    ),
    (
        12_106,
        "role_table_grants",
        NONE,
        "grantor, grantee, table_catalog, table_schema, table_name, privilege_type, is_grantable, with_hierarchy",
    ),
    (
        12_107,
        "routines",
        standard::routines,
        "specific_catalog, specific_schema, specific_name, routine_catalog, routine_schema, routine_name, \
         routine_type=FUNCTION, data_type, type_udt_catalog, type_udt_schema=pg_catalog, type_udt_name, \
         routine_body=SQL, routine_definition, external_language=SQL, is_null_call, security_type=INVOKER",
    ),
    (
        12_108,
        "schemata",
        standard::schemas,
        "catalog_name, schema_name, schema_owner, default_character_set_catalog, default_character_set_schema, \
         default_character_set_name, sql_path",
    ),
    (
        12_109,
        "sequences",
        NONE,
        "sequence_catalog, sequence_schema, sequence_name, data_type, numeric_precision count, \
         numeric_precision_radix count, numeric_scale count, start_value, minimum_value, maximum_value, increment, \
         cycle_option",
    ),
    (
        12_110,
        "table_constraints",
        standard::constraints,
        "constraint_catalog, constraint_schema, constraint_name, table_catalog, table_schema, table_name, \
         constraint_type, is_deferrable=NO, initially_deferred=NO, enforced=YES, nulls_distinct",
    ),
    (
        12_111,
        "tables",
        standard::tables,
        "table_catalog, table_schema, table_name, table_type, self_referencing_column_name, reference_generation, \
         user_defined_type_catalog, user_defined_type_schema, user_defined_type_name, is_insertable_into, is_typed=NO, \
         commit_action",
    ),
    (
        12_112,
        "views",
        standard::views,
        "table_catalog, table_schema, table_name, view_definition, check_option=NONE, is_updatable=NO, \
         is_insertable_into=NO, is_trigger_updatable=NO, is_trigger_deletable=NO, is_trigger_insertable_into=NO",
    ),
];

pub(super) struct Table {
    pub oid: u32,
    pub relation: Arc<Relation>,
    pub columns: Vec<Column>,
    pub rows: Rows,
}

pub(super) struct Column {
    pub name: &'static str,
    pub data_type: DataType,
    pub default: Option<&'static str>,
}

impl Column {
    fn of(written: &'static str) -> Self {
        let (declared, default) = written.split_once('=').map_or((written, None), |(own, value)| (own, Some(value)));
        let (name, word) = declared.split_once(' ').unwrap_or((declared, "text"));
        let data_type = type_named(word);
        let is_zero = word != "count" && (data_type.is_numeric() || data_type == DataType::Boolean);
        Self { name, data_type, default: default.or(is_zero.then_some("0")) }
    }
}

fn type_named(word: &str) -> DataType {
    match word {
        _ if let Some(item) = word.strip_suffix("[]") => DataType::new_list(type_named(item), true),
        _ if let Some(item) = word.strip_suffix("vector") => vector_of(type_named(item)),
        "bool" => DataType::Boolean,
        "bytea" => DataType::Binary,
        "float4" => DataType::Float32,
        "int2" => DataType::Int16,
        "int4" | "count" => DataType::Int32,
        "int8" => DataType::Int64,
        "oid" => OID,
        "regproc" => OidAlias::Proc.data_type(),
        "text" => DataType::Utf8,
        "timestamptz" => timestamp_with_zone(),
        _ => panic!("a table of the catalog has the unknown type {word}"),
    }
}

pub(super) static TABLES: LazyLock<Vec<Table>> = LazyLock::new(|| {
    let schemas = [(crate::sql::PG_CATALOG, PG_CATALOG), (crate::sql::INFORMATION_SCHEMA, INFORMATION_SCHEMA)];
    let mut tables = Vec::new();
    for (schema, listed) in schemas {
        for &(oid, name, rows, columns) in listed {
            let columns: Vec<Column> = columns.split(", ").map(Column::of).collect();
            let types = schema_of(columns.iter().map(|column| (column.name, column.data_type.clone())));
            let relation = Relation::plain(&format!("{schema}.{name}"), Kind::Table, types, Origin::System);
            tables.push(Table { oid, relation: Arc::new(relation), columns, rows });
        }
    }
    tables
});

pub(super) fn find(key: &str) -> Option<&'static Table> {
    TABLES.iter().find(|table| table.relation.name == key)
}

pub fn relation(key: &str) -> Option<Arc<Relation>> {
    Some(find(key)?.relation.clone())
}
