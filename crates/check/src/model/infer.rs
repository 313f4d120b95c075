//! Puts the parts of the model together.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail};
use itertools::Itertools;

use super::{
    Model, Ownership, Topic,
    api::Hook,
    column::Col,
    context::Chooser,
    evidence,
    given::Given,
    keys::{Finder, Keys},
    names,
    owners::{self, Owners, Reach},
    places::Place,
    postgraphile::Usage,
    reason, roles, some_of,
    users::Users,
};
use crate::{
    Access, Context, Options,
    catalog::{AUTH_ROLE, Column, Name, Schema, Service},
    finding::Reason,
    options::{HEADERS, Input},
    program::Program,
};

const SHARED_VALUE: &str = "platform";

/// Fails if an override names something that does not exist, or nothing ties rows to tenants.
pub(crate) fn infer<'a>(
    schema: &Schema<'a>,
    options: &Options,
    supabase: bool,
) -> Result<Model<'a>> {
    if schema.tables().all(|table| table.extension) {
        bail!("found nothing to examine: the source defines no table");
    }
    let given = Given::resolve(schema, options)?;
    let answers = super::given::answers(schema, options)?;
    let postgraphile = Usage::of(schema, options, &answers);
    let has_api = supabase || postgraphile == Usage::Declared;
    let access = options.access.unwrap_or(if has_api { Access::Api } else { Access::Sql });
    let program = Program::new(schema);
    let evidence = evidence::gather(schema, &program);
    let chooser = Chooser { schema, evidence: &evidence, given: &given, access, supabase };
    let mut contexts = chooser.choose(&options.contexts);
    let users = Users::new(schema, &evidence, &contexts.all);
    let finder = Finder::new(schema, &given, &users);
    let keys = finder.find(&contexts.all[0], contexts.binding.as_ref());

    let hook = if access == Access::Api {
        Hook::new(schema, &program, &evidence)
    } else {
        Hook::default()
    };
    for input in hook.settings {
        let mut compared = evidence.uses[&input].compared.iter();
        let is_key = compared
            .any(|col| keys.iter().flat_map(|own| &own.tables).any(|own| own.contains(col)));
        if is_key && contexts.all.iter().all(|own| own.input != input) {
            let context = Context { input, indirect: false };
            contexts.reasons.push(reason(
                "context",
                &context,
                "the API's pre-request function sets it",
            ));
            contexts.all.push(context);
        }
    }
    let mut owners = Owners::new(schema, &evidence.joins);
    for (table, _) in &given.shared {
        owners.decide(table, Ownership::DeclaredShared);
    }
    let plain = answers.subjects(Topic::NoTenantData).filter_map(|name| schema.reported(name));
    let plain = plain.collect_vec();
    for table in [Service::Storage, Service::Realtime, Service::Vault]
        .into_iter()
        .filter_map(|own| schema.table_of(own))
    {
        owners.decide(table, Ownership::Placed(vec![Place { bucket: None, ties: Vec::new() }]));
    }
    let mut lookalikes = HashSet::new();
    let per_user = |owners: &mut Owners<'_, 'a>, columns: Vec<Col<'a>>| {
        columns
            .into_iter()
            .for_each(|col| owners.decide(col.table, Ownership::PerUser(col.name())));
    };
    if let Some(keys) = &keys {
        // Parents first, so that partitions follow them.
        for columns in keys
            .tables
            .iter()
            .sorted_by_key(|all| all.iter().any(|col| !col.table.parents.is_empty()))
        {
            let names = columns.iter().map(|col| col.name()).collect();
            columns
                .first()
                .into_iter()
                .for_each(|col| owners.decide(col.table, Ownership::Keyed(Vec::clone(&names))));
        }
        // An extension's tables are no evidence of what the key is, but may hold it.
        let adopted = schema.tables().filter(|table| table.extension && keys.main.name() != "id");
        for col in adopted.filter_map(|table| Col::of(table, keys.main.name())) {
            owners.decide(col.table, Ownership::Keyed(vec![col.name()]));
        }
        per_user(
            &mut owners,
            users.owners(schema).into_iter().filter(|col| users.is_table(col.table)).collect(),
        );
        // A declaration outranks a guess, but not the key itself.
        plain.iter().for_each(|table| owners.decide(table, Ownership::Keyless));
        owners.adopt(Reach::Tenants);
        for col in finder.lookalikes().into_iter().filter(|_| given.keys.is_empty()) {
            lookalikes.extend((!owners.is_decided(col.table)).then_some(&col.table.name));
            owners.decide(col.table, Ownership::Keyed(vec![col.name()]));
        }
        owners.adopt(Reach::Tenants);
        per_user(&mut owners, users.owners(schema));
    } else if users.is_context() {
        per_user(&mut owners, users.owners(schema));
        per_user(&mut owners, users.unguarded(schema, &given.keys));
    }
    plain.iter().for_each(|table| owners.decide(table, Ownership::Keyless));
    owners.adopt(Reach::Users);
    owners.adopt(Reach::Optional);
    let mut ownership = owners.finish();

    let columns = key_columns(schema, &ownership, keys.as_ref(), &users);
    let tenant_keys = key_names(&columns, keys.as_ref(), &given);
    if tenant_keys.is_empty() {
        bail!(
            "found no tenant key: no policy compares a column with a context, and no column is named \
             like a tenant's. Pass the column with --tenant-key"
        );
    }
    add_accounts(schema, &mut ownership);
    let mut model = Model {
        prelude: hook.steered,
        served: schema.served_schemas(),
        tenant_keys,
        key_columns: columns
            .iter()
            .map(|col| col.column)
            .unique_by(|own| (&own.sql_type, own.nondeterministic))
            .collect(),
        contexts: contexts.all,
        roles: given.roles.clone(),
        left_out: Vec::new(),
        doubtful_roles: Vec::new(),
        access,
        shared_value: options.shared_value.clone().unwrap_or_else(|| SHARED_VALUE.to_owned()),
        root: keys.as_ref().and_then(|keys| Some(keys.root.as_ref()?.0.table)).or(given.root),
        links: users.links(schema, keys.as_ref().map_or(&[], |keys| &keys.tables)),
        reasons: Vec::new(),
        program,
        answers,
        shared_tables: given
            .shared
            .iter()
            .map(|(own, why)| (own.name.to_string(), why.clone()))
            .collect(),
        splits_policies: false,
        writers: Default::default(),
        interrupt: options.interrupt.clone(),
        postgraphile,
        infers_roles: given.roles.is_empty(),
        is_established: false,
        predictable_secrets: HashMap::new(),
        exceptions: HashMap::new(),
        published: HashMap::new(),
        personal: HashMap::new(),
        loose_references: Default::default(),
        blanket_writers: Default::default(),
        uses_blanks: Default::default(),
        ddl_runners: Default::default(),
        trusted: HashMap::new(),
        guessed: guessed(schema, &ownership, lookalikes),
        nearest: owners::nearest_keys(schema, &ownership),
        ownership,
        bound: HashMap::new(),
    };
    model.reasons = key_reasons(&model, keys.as_ref());
    model.reasons.extend(contexts.reasons);
    model.reasons.extend(table_reasons(schema, &model, &given));
    let inferred = roles::infer(schema, &model, &evidence, supabase);
    if given.roles.is_empty() {
        (model.roles, model.left_out) = (inferred.roles, inferred.left_out);
        model.doubtful_roles = inferred.doubtful;
        model.reasons.extend(inferred.reasons);
    } else {
        model.reasons.push(reason("role", some_of(&given.roles), "given"));
        // A list that was saved once would otherwise hide every role that came later.
        let is_covered = |role: &str| given.roles.iter().any(|own| schema.inherits(own, role));
        model.left_out = inferred.roles.into_iter().filter(|role| !is_covered(role)).collect();
        let why = "it looks like a tenant's role, but is not among those given";
        let others = Some(&model.left_out).filter(|roles| !roles.is_empty());
        model.reasons.extend(others.map(|roles| reason("left out", some_of(roles), why)));
    }
    for link in &mut model.links {
        link.is_share &= !model.answers.rely_on(Topic::Memberships, &link.table.name);
    }
    for key in model.answers.subjects(Topic::SharedKeys) {
        if model.key_columns.iter().any(|column| can_hold(column, key)) {
            model.answers.rely_on(Topic::SharedKeys, key);
        }
    }
    model.personal = super::personal::find(schema, &model);
    model.reasons.extend(super::personal::reason(&model));
    model.bound = bound_roles(&model, supabase);
    let why = match (options.access, supabase) {
        (Some(_), _) => "given",
        (None, true) => "tenants reach a Supabase project through PostgREST",
        (None, false) if has_api => {
            "declared: tenants reach the database only through PostGraphile"
        }
        (None, false) => "assumed: a tenant's session can send any SQL",
    };
    model.reasons.push(reason("access", access, why));
    if let Some(served) = model.served.as_ref().filter(|_| access == Access::Api) {
        model.reasons.push(reason("served", some_of(served), "the API serves no other schema"));
    }
    for table in
        [Service::Storage, Service::Realtime].into_iter().filter_map(|own| schema.table_of(own))
    {
        if !model.places(table).is_empty() {
            let places = crate::symbolic::places::of(schema, &model, table);
            model.ownership.insert(&table.name, Ownership::Placed(places));
        }
    }
    model.is_established = super::published::is_established(schema, &model);
    model.exceptions = super::exceptions::find(schema, &model);
    model.published = super::published::find(schema, &model);
    model.trusted = super::trusted::find(schema, &model);
    model.predictable_secrets = super::secrets::predictable(schema, &model);
    Ok(model)
}

fn can_hold(column: &Column, text: &str) -> bool {
    match &*column.sql_type {
        "uuid" => uuid::Uuid::try_parse(text).is_ok(),
        "smallint" | "integer" | "bigint" => text.parse::<i64>().is_ok(),
        _ => true,
    }
}

/// An account is its user's, and so is what Supabase Auth keeps about it.
fn add_accounts<'a>(schema: &Schema<'a>, ownership: &mut HashMap<&'a Name, Ownership<'a>>) {
    let Some(users) = schema.table_of(Service::Auth) else { return };
    let beside = schema.tables().filter(|own| own.name.schema == users.name.schema);
    let columns = beside.filter_map(|own| Col::of(own, "user_id")).chain(Col::of(users, "id"));
    for col in columns {
        ownership.entry(&col.table.name).or_insert(Ownership::PerUser(col.name()));
    }
}

/// Every tenant column, or lacking those every user column, the root's first.
fn key_columns<'a>(
    schema: &Schema<'a>,
    ownership: &HashMap<&'a Name, Ownership<'a>>,
    keys: Option<&Keys<'a>>,
    users: &Users<'a>,
) -> Vec<Col<'a>> {
    let mut columns: Vec<_> = match keys {
        Some(keys) => keys.root.iter().map(|(col, _)| *col).chain([keys.main]).collect(),
        None => users.identity.into_iter().filter(|_| users.is_context()).collect(),
    };
    for table in schema.tables() {
        let names = match ownership.get(&table.name) {
            Some(Ownership::Keyed(names)) => names.as_slice(),
            Some(Ownership::PerUser(name)) if keys.is_none() => std::slice::from_ref(name),
            _ => &[],
        };
        columns.extend(names.iter().filter_map(|name| Col::of(table, name)));
    }
    columns
}

/// The main name, then the others by how often they occur. A table's own `id` is not listed.
fn key_names(columns: &[Col], keys: Option<&Keys>, given: &Given) -> Vec<String> {
    if !given.keys.is_empty() {
        return given.keys.iter().map(ToString::to_string).collect();
    }
    let root = keys.and_then(|keys| Some(keys.root.as_ref()?.0));
    let listed = columns.iter().filter(|col| Some(**col) != root && col.name() != "id");
    let counts = listed.map(|col| col.name()).counts();
    let others =
        counts.into_iter().sorted_by_key(|&(name, count)| (std::cmp::Reverse(count), name));
    let mut names: Vec<_> = keys
        .map(|keys| keys.main.name())
        .into_iter()
        .chain(others.map(|(name, _)| name))
        .unique()
        .collect();
    if names.is_empty() {
        names.extend(columns.first().map(|col| col.name()));
    }
    names.into_iter().map(str::to_owned).collect()
}

fn key_reasons(model: &Model, keys: Option<&Keys>) -> Vec<Reason> {
    let Some(keys) = keys else {
        let why = "no column holds a tenant, but rows belong to users, so each user is one";
        return vec![reason("key", some_of(&model.tenant_keys), why)];
    };
    let mut reasons = vec![reason("key", keys.main.name(), &keys.why)];
    if let Some(others) = model.tenant_keys.get(1..).filter(|others| !others.is_empty()) {
        let why = if keys.why == "given" {
            "given"
        } else {
            "the tenant column of tables without the main one"
        };
        reasons.push(reason("key", some_of(others), why));
    }
    reasons.extend(keys.root.iter().map(|(col, why)| reason("root", &col.table.name, why)));
    reasons
}

fn table_reasons(schema: &Schema, model: &Model, given: &Given) -> Vec<Reason> {
    let links = model.links.iter().map(|link| format!("{}.{}", link.table.name, link.column));
    let links: Vec<_> = links.collect();
    let tables = |wanted: fn(&Ownership) -> bool| -> Vec<String> {
        let tables = schema
            .tables()
            .filter(|table| table.parents.is_empty() && wanted(model.ownership(table)));
        tables.map(|table| table.name.to_string()).collect()
    };
    let parts = [
        ("binding", links, "the session's user or credential is looked for here"),
        (
            "children",
            tables(|own| matches!(own, Ownership::Child(_))),
            "with no key, a row belongs to the owner of the row that it refers to",
        ),
        (
            "per user",
            tables(|own| matches!(own, Ownership::PerUser(_))),
            "with no key, a row belongs to the user whom it names",
        ),
    ];
    let parts = parts.into_iter().filter(|(_, names, _)| !names.is_empty());
    let shared = given
        .shared
        .iter()
        .map(|(table, why)| reason("shared", &table.name, format!("declared: {why}")));
    parts.map(|(part, names, why)| reason(part, some_of(&names), why)).chain(shared).collect()
}

/// Row security, on the table or above it, shows that its author takes the rows for somebody's.
fn guessed<'a>(
    schema: &Schema<'a>,
    ownership: &HashMap<&'a Name, Ownership<'a>>,
    mut guessed: HashSet<&'a Name>,
) -> HashSet<&'a Name> {
    guessed.retain(|name| schema.relation(name).is_some_and(|table| !table.row_security));
    loop {
        let is_guessed = |table: &&crate::catalog::Relation| match ownership.get(&table.name) {
            _ if table.row_security || guessed.contains(&table.name) => false,
            _ if !table.parents.is_empty() => table.parents.iter().all(|own| guessed.contains(own)),
            Some(Ownership::Child(keys)) => keys
                .iter()
                .all(|key| !table.foreign_keys.contains(key) || guessed.contains(&key.parent)),
            _ => false,
        };
        let more = schema.tables().filter(is_guessed).map(|table| &table.name).collect_vec();
        if more.is_empty() {
            return guessed;
        }
        guessed.extend(more);
    }
}

fn bound_roles<'a>(model: &Model<'a>, supabase: bool) -> HashMap<&'a str, bool> {
    let by_name = model.contexts.first().is_some_and(|main| main.input == Input::CurrentUser);
    let by_header = model.contexts.iter().any(|context| context.input.is_in(HEADERS));
    let by_token = supabase || model.access == Access::Api;
    let bound = |role: &str| match role {
        _ if by_name => Some(true),
        "authenticated" if by_token => Some(true),
        _ if by_token && !by_header && names::is_anonymous_role(role) => Some(false),
        _ => None,
    };
    let roles = model.roles.iter().filter_map(|role| Some((*role, bound(role)?)));
    roles.chain(supabase.then_some((AUTH_ROLE, true))).collect()
}
