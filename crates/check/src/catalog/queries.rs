//! The catalog queries. Their columns are named as the fields that they fill.
//!
//! An object's parts are subqueries on one indexed catalog table each. Without joins no plan can
//! turn quadratic.

/// The schemas that are not PostgreSQL's own.
const OURS: &str = "(SELECT oid FROM pg_namespace
    WHERE nspname !~ '^(pg_catalog|information_schema|pg_toast|pg_(toast_)?temp_[0-9]+)$')";

/// Triggers and rules in these states fire in an ordinary session.
const FIRING: &str = "('O', 'A')";

/// The rows of `query` as a JSON array.
fn list(query: &str) -> String {
    format!("to_json(ARRAY(SELECT row_to_json(part) FROM ({query}) part))")
}

/// `prefix` begins the names of the catalog table's columns, as `rel` does in `pg_class`.
fn name(table: &str, prefix: &str, oid: &str) -> String {
    format!(
        "(SELECT json_build_object('name', named.{prefix}name,
            'schema', (SELECT nspname FROM pg_namespace WHERE oid = named.{prefix}namespace))
        FROM {table} named WHERE named.oid = {oid})"
    )
}

fn grantee(oid: &str) -> String {
    format!("CASE {oid} WHEN 0 THEN 'public' ELSE pg_get_userbyid({oid}) END")
}

fn grants(acl: &str) -> String {
    list(&format!(
        "SELECT {} AS grantee, array_agg(DISTINCT privilege_type) AS privileges
        FROM aclexplode({acl}) entry GROUP BY 1 ORDER BY 1",
        grantee("entry.grantee")
    ))
}

/// The `owner` and `grants` columns. `kind` is the letter that `acldefault` takes.
fn owner_and_grants(owner: &str, acl: &str, kind: char) -> String {
    let grants = grants(&format!("coalesce({acl}, acldefault('{kind}', {owner}))"));
    format!("pg_get_userbyid({owner}) AS owner, {grants} AS grants")
}

fn in_extension(table: &str, oid: &str) -> String {
    format!(
        "(SELECT count(*) > 0 FROM pg_depend
        WHERE classid = '{table}'::regclass AND objid = {oid} AND deptype = 'e')"
    )
}

/// The smart tags of an object. They count only before the first other line of its comment.
fn tags(table: &str, oid: &str) -> String {
    format!(
        r"ARRAY(SELECT line FROM pg_description,
            string_to_table(substring(description FROM '^(?:(?:@[^\n]*)?\r?(?:\n|$))+'), chr(10)) line
        WHERE objoid = {oid} AND classoid = '{table}'::regclass AND objsubid = 0 AND starts_with(line, '@'))"
    )
}

/// An array of `name=value` as an object. Of two entries with one name the later wins.
fn settings(entries: &str) -> String {
    format!(
        "(SELECT coalesce(json_object_agg(lower(split_part(entry, '=', 1)),
            substr(entry, strpos(entry, '=') + 1)), '{{}}') FROM unnest({entries}) entry)"
    )
}

/// A role's defaults, or with 0 everyone's: those for this database over those for any.
fn defaults(role: &str) -> String {
    settings(&format!(
        "(SELECT setconfig FROM pg_db_role_setting WHERE setdatabase = 0 AND setrole = {role})
        || (SELECT setconfig FROM pg_db_role_setting WHERE setrole = {role} AND setdatabase =
            (SELECT oid FROM pg_database WHERE datname = current_database()))"
    ))
}

/// An optional expression. If its table has just been dropped the result is `false`, which does
/// not read as text, rather than NULL, which would read as no expression.
fn expression(tree: &str, relation: &str) -> String {
    format!(
        "CASE WHEN {tree} IS NOT NULL
            THEN coalesce(to_json(pg_get_expr({tree}, {relation})), 'false') END"
    )
}

fn enforced(major: u32) -> &'static str {
    if major >= 18 { "k.conenforced" } else { "true" }
}

/// The catalog with all of its lists empty.
pub(super) fn head() -> String {
    format!(
        "SELECT current_setting('server_version_num')::int AS server_version, current_user AS reader,
            (SELECT row_to_json(part) FROM (SELECT datname AS name, {access}, {settings} AS settings
                FROM pg_database d WHERE datname = current_database()) part) AS database,
            nothing AS roles, nothing AS namespaces, nothing AS relations, nothing AS functions,
            nothing AS types, nothing AS operators, nothing AS casts, nothing AS system_grants,
            nothing AS sequences, {servers} AS servers, {holders} AS large_object_holders,
            ARRAY(SELECT DISTINCT proname FROM pg_proc WHERE pronamespace = 'pg_catalog'::regnamespace
                AND proleakproof AND pronargs > 0 AND xmin::text <> '1' ORDER BY 1) AS altered_leakproof
        FROM json_build_array() AS nothing",
        access = owner_and_grants("d.datdba", "d.datacl", 'd'),
        settings = defaults("0"),
        servers = servers(),
        holders = large_object_holders(),
    )
}

fn servers() -> String {
    list(&format!(
        "SELECT srvname AS name, {} FROM pg_foreign_server
        UNION ALL SELECT fdwname, {} FROM pg_foreign_data_wrapper ORDER BY 1",
        owner_and_grants("srvowner", "srvacl", 'S'),
        owner_and_grants("fdwowner", "fdwacl", 'F'),
    ))
}

fn large_object_holders() -> String {
    format!(
        "ARRAY(SELECT DISTINCT {} FROM (SELECT DISTINCT lomowner, lomacl::text FROM pg_largeobject_metadata) kinds,
            aclexplode(coalesce(lomacl::aclitem[], acldefault('L', lomowner))) entry ORDER BY 1)",
        grantee("entry.grantee")
    )
}

pub(super) fn sequences() -> String {
    let feeds = format!(
        "ARRAY(SELECT json_build_array({table},
                (SELECT attname FROM pg_attribute WHERE attrelid = holder AND attnum = place))
            FROM (SELECT refobjid, refobjsubid FROM pg_depend
                    WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'i' AND refobjsubid > 0
                UNION SELECT (SELECT adrelid FROM pg_attrdef WHERE oid = objid),
                    (SELECT adnum FROM pg_attrdef WHERE oid = objid) FROM pg_depend
                    WHERE refclassid = 'pg_class'::regclass AND refobjid = c.oid
                        AND classid = 'pg_attrdef'::regclass) fed(holder, place) ORDER BY holder, place)",
        table = name("pg_class", "rel", "holder"),
    );
    format!(
        "SELECT {} AS name, {}, {feeds} AS feeds
        FROM pg_class c WHERE relkind = 'S' AND (relnamespace IN {OURS}) IS TRUE",
        name("pg_class", "rel", "c.oid"),
        owner_and_grants("c.relowner", "c.relacl", 's'),
    )
}

pub(super) fn roles(major: u32) -> String {
    let (inherit, set) = if major >= 16 {
        ("bool_or(inherit_option)", "bool_or(set_option)")
    } else {
        ("r.rolinherit", "true")
    };
    let member_of = list(&format!(
        "SELECT pg_get_userbyid(roleid) AS role, {inherit} AS inherit, {set} AS set,
            bool_or(admin_option) AS admin
        FROM pg_auth_members WHERE member = r.oid GROUP BY 1 ORDER BY 1"
    ));
    format!(
        "SELECT rolname AS name, rolsuper AS superuser, rolbypassrls AS bypass_rls,
            rolcreaterole AS create_role, rolreplication AS replication, rolcanlogin AS login,
            {member_of} AS member_of, {} AS settings
        FROM pg_roles r ORDER BY rolname",
        defaults("r.oid")
    )
}

pub(super) fn namespaces() -> String {
    format!(
        "SELECT nspname AS name, {} FROM pg_namespace n WHERE n.oid IN {OURS} ORDER BY nspname",
        owner_and_grants("n.nspowner", "n.nspacl", 'n')
    )
}

pub(super) fn relations(major: u32) -> String {
    let option = |name: &str| {
        format!(
            "(SELECT option_value FROM pg_options_to_table(c.reloptions) WHERE option_name = '{name}')"
        )
    };
    format!(
        "SELECT {name} AS name,
            CASE relkind WHEN 'r' THEN 'table' WHEN 'p' THEN 'partitioned' WHEN 'v' THEN 'view'
                WHEN 'm' THEN 'materialized_view' ELSE 'foreign' END AS kind,
            {access}, {extension} AS extension,
            relrowsecurity AS row_security, relforcerowsecurity AS force_row_security,
            (c.oid IN (SELECT (pg_get_publication_tables(pubname::text)).relid FROM pg_publication
                WHERE pubname = 'supabase_realtime')) AS published,
            {columns} AS columns, {policies} AS policies, {checks} AS checks,
            {foreign_keys} AS foreign_keys, {indexes} AS indexes,
            {triggers} AS triggers, {rules} AS rules, {tags} AS tags,
            ARRAY(SELECT {parent} FROM pg_inherits WHERE inhrelid = c.oid ORDER BY inhseqno) AS parents,
            CASE WHEN relispartition THEN coalesce(pg_get_partition_constraintdef(c.oid), 'true') END
                AS partition_constraint,
            CASE WHEN relkind IN ('v', 'm') THEN json_build_object(
                'query', pg_get_viewdef(c.oid, false),
                'security_invoker', coalesce({invoker}::boolean, false),
                'security_barrier', coalesce({barrier}::boolean, false),
                'check_option', lower({check_option})) END AS view
        FROM pg_class c
        WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND (relnamespace IN {OURS}) IS TRUE",
        name = name("pg_class", "rel", "c.oid"),
        access = owner_and_grants("c.relowner", "c.relacl", 'r'),
        extension = in_extension("pg_class", "c.oid"),
        columns = columns(major),
        policies = policies(),
        checks = checks(major, "k.conrelid = c.oid"),
        foreign_keys = foreign_keys(major),
        indexes = indexes(),
        triggers = triggers(),
        rules = rules(),
        tags = tags("pg_class", "c.oid"),
        parent = name("pg_class", "rel", "inhparent"),
        invoker = option("security_invoker"),
        barrier = option("security_barrier"),
        check_option = option("check_option"),
    )
}

fn columns(major: u32) -> String {
    let valid = if major >= 18 {
        "attnum <> ALL (ARRAY(SELECT conkey[1] FROM pg_constraint
            WHERE conrelid = c.oid AND contype = 'n' AND NOT convalidated))"
    } else {
        "true"
    };
    // Only a generated column's expression names other columns; the rest deparse faster alone.
    let default = expression("adbin", "CASE a.attgenerated WHEN '' THEN 0 ELSE adrelid END");
    list(&format!(
        "SELECT attname AS name, format_type(atttypid, atttypmod) AS sql_type,
            attnotnull AND {valid} AS not_null,
            CASE WHEN atthasdef THEN (SELECT {default} FROM pg_attrdef
                WHERE adrelid = a.attrelid AND adnum = a.attnum) END AS default,
            CASE WHEN attgenerated <> '' THEN 'computed' WHEN attidentity = 'a' THEN 'identity_always'
                WHEN attidentity = 'd' THEN 'identity_by_default' END AS generation,
            attcollation IN (SELECT oid FROM pg_collation WHERE NOT collisdeterministic)
                AS nondeterministic,
            CASE WHEN attacl IS NULL THEN '[]' ELSE {grants} END AS grants
        FROM pg_attribute a WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
        ORDER BY attnum",
        grants = grants("a.attacl"),
    ))
}

fn policies() -> String {
    list(&format!(
        "SELECT polname AS name, polpermissive AS permissive,
            CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE'
                WHEN 'd' THEN 'DELETE' END AS command,
            ARRAY(SELECT {role} FROM unnest(polroles) member ORDER BY 1) AS roles,
            {using} AS using, {check} AS check
        FROM pg_policy WHERE polrelid = c.oid ORDER BY polname",
        role = grantee("member"),
        using = expression("polqual", "polrelid"),
        check = expression("polwithcheck", "polrelid"),
    ))
}

fn checks(major: u32, owned: &str) -> String {
    list(&format!(
        "SELECT conname AS name, pg_get_expr(conbin, conrelid) AS expression,
            convalidated AS validated, connoinherit AS local_only
        FROM pg_constraint k WHERE {owned} AND contype = 'c' AND {} ORDER BY conname",
        enforced(major)
    ))
}

fn foreign_keys(major: u32) -> String {
    let names = |relation: &str, numbers: &str| {
        format!(
            "ARRAY(SELECT (SELECT attname FROM pg_attribute WHERE attrelid = {relation} AND attnum = number)
            FROM unnest({numbers}) number)"
        )
    };
    let action = |code: &str| {
        format!(
            "CASE {code} WHEN 'a' THEN 'no_action' WHEN 'r' THEN 'restrict' WHEN 'c' THEN 'cascade'
                WHEN 'n' THEN 'set_null' ELSE 'set_default' END"
        )
    };
    // Among partitions a key's triggers are spread over its copies, above and below it.
    let disabled = format!(
        "WITH RECURSIVE off(id) AS (SELECT tgconstraint FROM pg_trigger
                WHERE tgisinternal AND tgenabled NOT IN {FIRING}),
            above(id) AS (TABLE off
                UNION SELECT (SELECT conparentid FROM pg_constraint WHERE oid = id) FROM above WHERE id <> 0),
            below(id) AS (TABLE off
                UNION SELECT unnest(ARRAY(SELECT oid FROM pg_constraint WHERE conparentid = id)) FROM below)
        TABLE above UNION TABLE below"
    );
    list(&format!(
        "SELECT conname AS name, {columns} AS columns, {parent} AS parent,
            {parent_columns} AS parent_columns, confmatchtype = 'f' AS match_full,
            {on_delete} AS on_delete, {on_update} AS on_update, {reset} AS reset_on_delete,
            condeferrable AS deferrable, condeferred AS initially_deferred, convalidated AS validated,
            {enforced} AND k.oid <> ALL (ARRAY({disabled})) AS enforced,
            pg_get_constraintdef(k.oid) AS definition
        FROM pg_constraint k WHERE conrelid = c.oid AND contype = 'f' AND (conparentid = 0
            OR confrelid = (SELECT above.confrelid FROM pg_constraint above WHERE above.oid = k.conparentid))
        ORDER BY conname",
        columns = names("k.conrelid", "k.conkey"),
        parent = name("pg_class", "rel", "k.confrelid"),
        parent_columns = names("k.confrelid", "k.confkey"),
        reset = names("k.conrelid", "coalesce(k.confdelsetcols, k.conkey)"),
        on_delete = action("confdeltype"),
        on_update = action("confupdtype"),
        enforced = enforced(major),
    ))
}

fn indexes() -> String {
    let keys = list(
        "SELECT attname AS column,
            coalesce(quote_ident(attname), pg_get_indexdef(i.indexrelid, place, false)) AS expression,
            (SELECT oprname FROM pg_operator WHERE oid = k.conexclop[place]) AS operator
        FROM (SELECT place, (SELECT attname FROM pg_attribute
                WHERE attrelid = i.indrelid AND attnum = i.indkey[place - 1])
            FROM generate_series(1, i.indnkeyatts) place OFFSET 0) key",
    );
    list(&format!(
        "SELECT (SELECT relname FROM pg_class WHERE oid = indexrelid) AS name,
            (SELECT amname FROM pg_am WHERE oid = (SELECT relam FROM pg_class WHERE oid = indexrelid))
                AS method,
            indisunique AS unique, indisprimary AS primary, k.oid IS NOT NULL AS constraint,
            NOT indimmediate AS deferrable, coalesce(condeferred, false) AS initially_deferred,
            indnullsnotdistinct AS nulls_not_distinct,
            {keys} AS keys, {predicate} AS predicate,
            coalesce(pg_get_constraintdef(k.oid), pg_get_indexdef(indexrelid)) AS definition
        FROM pg_index i LEFT JOIN (SELECT oid, conindid, conexclop, condeferred FROM pg_constraint
            WHERE conrelid = c.oid AND contype IN ('p', 'u', 'x') OFFSET 0) k ON conindid = indexrelid
        WHERE indrelid = c.oid AND indisready ORDER BY 1",
        predicate = expression("indpred", "indrelid"),
    ))
}

fn triggers() -> String {
    list(&format!(
        "SELECT tgname AS name, {} AS function, pg_get_triggerdef(t.oid) AS definition,
            CASE tgtype & 66 WHEN 2 THEN 'before' WHEN 64 THEN 'instead' ELSE 'after' END AS timing,
            tgtype & 1 = 1 AS row,
            ARRAY(SELECT event FROM (VALUES (4, 'INSERT'), (16, 'UPDATE'), (8, 'DELETE'), (32, 'TRUNCATE'))
                known(flag, event) WHERE tgtype & flag <> 0) AS events,
            ARRAY(SELECT (SELECT attname FROM pg_attribute WHERE attrelid = tgrelid AND attnum = number)
                FROM unnest(tgattr::int2[]) number) AS columns,
            ARRAY(SELECT convert_from(decode(digits[1], 'hex'), getdatabaseencoding())
                FROM regexp_matches(encode(tgargs, 'hex'), '((?:[1-9a-f].|0[1-9a-f])*)00', 'g') digits)
                AS arguments,
            tgdeferrable AS deferrable, tginitdeferred AS initially_deferred,
            tgoldtable AS old_table, tgnewtable AS new_table
        FROM pg_trigger t WHERE tgrelid = c.oid AND NOT tgisinternal AND tgenabled IN {FIRING}
        ORDER BY tgname",
        name("pg_proc", "pro", "tgfoid")
    ))
}

fn rules() -> String {
    list(&format!(
        "SELECT rulename AS name, pg_get_ruledef(r.oid) AS definition,
            CASE ev_type WHEN '2' THEN 'UPDATE' WHEN '3' THEN 'INSERT' ELSE 'DELETE' END AS command
        FROM pg_rewrite r WHERE ev_class = c.oid AND ev_type <> '1' AND ev_enabled IN {FIRING}
        ORDER BY rulename"
    ))
}

pub(super) fn functions() -> String {
    let arguments = list(
        "SELECT coalesce(p.proargnames[place], '') AS name, format_type(type, NULL) AS sql_type,
            coalesce(p.proargmodes[place], 'i') IN ('i', 'b', 'v') AS input,
            coalesce(p.proargmodes[place], 'i') IN ('o', 'b', 't') AS output,
            coalesce(p.proargmodes[place], 'i') = 'v' AS variadic,
            pg_get_function_arg_default(p.oid, place::int) AS default
        FROM unnest(coalesce(p.proallargtypes, p.proargtypes::oid[]))
            WITH ORDINALITY argument(type, place)",
    );
    format!(
        "SELECT {name} AS name,
            CASE prokind WHEN 'f' THEN 'function' WHEN 'p' THEN 'procedure' ELSE 'aggregate' END AS kind,
            {access}, {extension} AS extension,
            (SELECT lanname FROM pg_language WHERE oid = prolang) AS language,
            prosecdef AS definer, proisstrict AS strict, proleakproof AS leakproof, {arguments} AS arguments,
            CASE provolatile WHEN 'i' THEN 'immutable' WHEN 's' THEN 'stable' ELSE 'volatile' END AS volatility,
            ARRAY(SELECT {step} FROM pg_aggregate, unnest(ARRAY[aggtransfn, aggfinalfn, aggcombinefn,
                    aggmtransfn, aggminvtransfn, aggmfinalfn]::oid[]) step
                WHERE aggfnoid = p.oid AND step <> 0) AS steps,
            format_type(prorettype, NULL) AS returns, proretset AS returns_set, {settings} AS settings,
            CASE WHEN prolang IN (SELECT oid FROM pg_language WHERE lanname IN ('sql', 'plpgsql'))
                THEN pg_get_functiondef(p.oid) ELSE '' END AS definition,
            {tags} AS tags
        FROM pg_proc p WHERE (pronamespace IN {OURS}) IS TRUE AND (SELECT count(*) = 0 FROM pg_depend
            WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype = 'i')",
        name = name("pg_proc", "pro", "p.oid"),
        step = name("pg_proc", "pro", "step"),
        access = owner_and_grants("p.proowner", "p.proacl", 'f'),
        extension = in_extension("pg_proc", "p.oid"),
        settings = settings("p.proconfig"),
        tags = tags("pg_proc", "p.oid"),
    )
}

pub(super) fn types(major: u32) -> String {
    format!(
        "SELECT {name} AS name, pg_get_userbyid(typowner) AS owner,
            CASE typtype WHEN 'e' THEN 'enum' WHEN 'c' THEN 'composite' ELSE 'domain' END AS kind,
            ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder) AS labels,
            format_type(typbasetype, typtypmod) AS base, typnotnull AS not_null,
            typcollation IN (SELECT oid FROM pg_collation WHERE NOT collisdeterministic) AS nondeterministic,
            {default} AS default, {checks} AS checks,
            (SELECT {columns} FROM pg_class c WHERE c.oid = typrelid) AS columns
        FROM pg_type t WHERE (typnamespace IN {OURS}) IS TRUE
            AND (typtype IN ('e', 'd') OR (SELECT relkind FROM pg_class WHERE oid = typrelid) = 'c')",
        columns = columns(major),
        name = name("pg_type", "typ", "t.oid"),
        default = expression("typdefaultbin", "0"),
        checks = checks(major, "k.conrelid = 0 AND k.contypid = t.oid"),
    )
}

pub(super) fn operators() -> String {
    format!(
        "SELECT {} AS name, {} AS function, {} AS extension
        FROM pg_operator o WHERE oprcode <> 0 AND oprnamespace IN {OURS}
        ORDER BY o.oid::regoperator::text COLLATE \"C\"",
        name("pg_operator", "opr", "o.oid"),
        name("pg_proc", "pro", "o.oprcode"),
        in_extension("pg_operator", "o.oid"),
    )
}

pub(super) fn casts() -> String {
    format!(
        "SELECT format_type(castsource, NULL) COLLATE \"C\" AS from,
            format_type(casttarget, NULL) COLLATE \"C\" AS to, {} AS function
        FROM pg_cast WHERE (SELECT pronamespace FROM pg_proc WHERE oid = castfunc) IN {OURS} AND NOT {}
        ORDER BY 1, 2",
        name("pg_proc", "pro", "castfunc"),
        in_extension("pg_proc", "castfunc"),
    )
}

pub(super) fn system_grants() -> String {
    format!(
        "SELECT DISTINCT object, {grantee} AS grantee FROM (
            SELECT proname, 'pg_proc'::regclass, oid, 0, proacl, acldefault('f', proowner)
            FROM pg_proc WHERE pronamespace = 'pg_catalog'::regnamespace AND proacl IS NOT NULL
            UNION ALL SELECT relname, 'pg_class'::regclass, oid, 0, relacl, acldefault('r', relowner)
            FROM pg_class WHERE relnamespace = 'pg_catalog'::regnamespace AND relacl IS NOT NULL
            UNION ALL SELECT (SELECT relname FROM pg_class WHERE oid = attrelid), 'pg_class'::regclass,
                attrelid, attnum, attacl, NULL
            FROM pg_attribute WHERE attacl IS NOT NULL AND attrelid = ANY (ARRAY(
                SELECT oid FROM pg_class WHERE relnamespace = 'pg_catalog'::regnamespace))
            UNION ALL SELECT parname::name, 'pg_parameter_acl'::regclass, oid, 0, paracl,
                acldefault('p', 10) FROM pg_parameter_acl
        ) listed(object, class, id, part, acl, built_in), LATERAL (
            SELECT grantee, privilege_type FROM aclexplode(acl)
            EXCEPT SELECT grantee, privilege_type FROM aclexplode(coalesce((SELECT initprivs
                FROM pg_init_privs WHERE (objoid, classoid, objsubid) = (id, class, part)), built_in))
        ) added WHERE added.grantee = 0 OR NOT EXISTS (
            SELECT FROM aclexplode(acl) anyway
            WHERE anyway.grantee = 0 AND anyway.privilege_type = added.privilege_type)
        ORDER BY 1, 2",
        grantee = grantee("added.grantee"),
    )
}
