-- Postgres's own tables, as far as clients read them, over the tables that tables.rs fills.

CREATE VIEW pg_namespace AS
SELECT oid, nspname, 10 AS nspowner, NULL::text[] AS nspacl
FROM (VALUES (11, 'pg_catalog'), (2200, 'public'), (13000, 'information_schema')) AS schemas (oid, nspname);

CREATE VIEW pg_database AS
SELECT 1 AS oid, current_database() AS datname, 10 AS datdba, 6 AS encoding, 'c' AS datlocprovider,
  'C' AS datcollate, 'C' AS datctype, NULL::text AS daticulocale, NULL::text AS daticurules, true AS datallowconn,
  false AS datistemplate, -1 AS datconnlimit, 0 AS dattablespace, NULL::text[] AS datacl;

CREATE VIEW pg_roles AS
SELECT 10 AS oid, current_user AS rolname, false AS rolsuper, true AS rolinherit, false AS rolcreaterole,
  false AS rolcreatedb, true AS rolcanlogin, -1 AS rolconnlimit, NULL::timestamp AS rolvaliduntil,
  false AS rolreplication, false AS rolbypassrls;

CREATE VIEW pg_settings AS SELECT name, setting FROM our_settings;

CREATE VIEW pg_am AS SELECT 2 AS oid, 'afterimage' AS amname, 't' AS amtype;

CREATE VIEW pg_type AS
SELECT oid, name AS typname, 11 AS typnamespace, 10 AS typowner, length AS typlen, 'b' AS typtype, ',' AS typdelim,
  item AS typelem, of_arrays AS typarray, CASE WHEN item > 0 THEN 'array_in' ELSE name || 'in' END AS typinput,
  0 AS typrelid, 0 AS typbasetype, -1 AS typtypmod, 0 AS typndims, 0 AS typcollation, false AS typnotnull,
  true AS typisdefined, NULL::text AS typdefault, 'p' AS typstorage
FROM our_types;

CREATE VIEW pg_class AS
SELECT oid, name AS relname, 2200 AS relnamespace, kind AS relkind, 10 AS relowner, 2 AS relam, width AS relnatts,
  has_key AS relhasindex, -1::real AS reltuples, 0 AS relpages, 0 AS reltype, 0 AS reloftype, 0 AS reltablespace,
  0 AS reltoastrelid, 0 AS relchecks, false AS relhasrules, false AS relhastriggers, false AS relhassubclass,
  false AS relrowsecurity, false AS relforcerowsecurity, false AS relispartition, 'p' AS relpersistence,
  'd' AS relreplident, NULL::text[] AS reloptions, NULL::text[] AS relacl, NULL::text AS relpartbound
FROM (
  SELECT oid, name, 'r' AS kind, width, key_width > 0 AS has_key FROM our_relations
  UNION ALL
  SELECT oid + 1, name || '_pkey', 'i', key_width, false FROM our_relations WHERE key_width > 0
) AS classes;

CREATE VIEW pg_attribute AS
SELECT relation AS attrelid, name AS attname, number AS attnum, type_oid AS atttypid, modifier AS atttypmod,
  length AS attlen, is_required AS attnotnull, false AS atthasdef, false AS attisdropped, '' AS attidentity,
  '' AS attgenerated, 0 AS attcollation, 'p' AS attstorage, '' AS attcompression, -1 AS attstattarget,
  NULL::text[] AS attacl
FROM our_columns;

CREATE VIEW pg_index AS
SELECT oid + 1 AS indexrelid, oid AS indrelid, key_numbers AS indkey, key_width AS indnatts, key_width AS indnkeyatts,
  true AS indisprimary, true AS indisunique, true AS indisvalid, false AS indisclustered, false AS indisreplident,
  NULL::text AS indpred, NULL::text AS indexprs
FROM our_relations WHERE key_width > 0;

CREATE VIEW pg_constraint AS
SELECT oid + 1 AS oid, name || '_pkey' AS conname, 2200 AS connamespace, 'p' AS contype, oid AS conrelid,
  oid + 1 AS conindid, key_numbers AS conkey, 0 AS confrelid, NULL::bigint[] AS confkey, ' ' AS confupdtype,
  ' ' AS confdeltype, 0 AS conparentid, false AS condeferrable, false AS condeferred, true AS convalidated,
  true AS connoinherit, true AS conislocal, 0 AS coninhcount
FROM our_relations WHERE key_width > 0;

CREATE VIEW pg_description AS
SELECT oid AS objoid, 'pg_class'::regclass AS classoid, 0 AS objsubid, definition AS description FROM our_relations;

CREATE VIEW pg_attrdef AS SELECT 0 AS oid, 0 AS adrelid, 0 AS adnum, '' AS adbin WHERE false;

CREATE VIEW pg_tables AS
SELECT 'public' AS schemaname, name AS tablename, current_user AS tableowner, key_width > 0 AS hasindexes
FROM our_relations;

CREATE VIEW information_schema.schemata AS
SELECT current_database() AS catalog_name, nspname AS schema_name, current_user AS schema_owner FROM pg_namespace;

CREATE VIEW information_schema.tables AS
SELECT current_database() AS table_catalog, 'public' AS table_schema, name AS table_name, 'BASE TABLE' AS table_type
FROM our_relations;

CREATE VIEW information_schema.columns AS
SELECT current_database() AS table_catalog, 'public' AS table_schema, table_name, name AS column_name,
  number AS ordinal_position, NULL::text AS column_default,
  CASE WHEN is_required THEN 'NO' ELSE 'YES' END AS is_nullable,
  CASE WHEN starts_with(type_name, '_') THEN 'ARRAY' ELSE format_type(type_oid, -1) END AS data_type,
  NULL::int AS character_maximum_length, CASE WHEN modifier > 0 THEN (modifier - 4) / 65536 END AS numeric_precision,
  CASE WHEN modifier > 0 THEN (modifier - 4) % 65536 END AS numeric_scale, type_name AS udt_name
FROM our_columns;

CREATE VIEW information_schema.table_constraints AS
SELECT current_database() AS constraint_catalog, 'public' AS constraint_schema, name || '_pkey' AS constraint_name,
  current_database() AS table_catalog, 'public' AS table_schema, name AS table_name, 'PRIMARY KEY' AS constraint_type
FROM our_relations WHERE key_width > 0;

CREATE VIEW information_schema.key_column_usage AS
SELECT current_database() AS constraint_catalog, 'public' AS constraint_schema,
  table_name || '_pkey' AS constraint_name, current_database() AS table_catalog, 'public' AS table_schema, table_name,
  name AS column_name, key_position AS ordinal_position
FROM our_columns WHERE key_position IS NOT NULL;
