//! Reads a snapshot of version 1. What it lacks is worked out from the SQL that it holds.

use anyhow::{Context, Result};
use pg_query::{NodeEnum, protobuf::ObjectType};
use serde_json::{Value, json};

use super::{Loaded, Skipped};
use crate::{
    Location,
    catalog::{Grant, Name, PUBLIC, Privilege, Sequence, Server},
    program::parse::{self, each},
};

pub(super) fn upgrade(file: &str, text: &str) -> Result<Loaded> {
    let mut snapshot: Value = serde_json::from_str(text)?;
    let catalog = snapshot.get_mut("catalog").and_then(Value::as_object_mut);
    let catalog = catalog.context("it has no catalog")?;
    for list in ["sequences", "servers", "large_object_holders", "altered_leakproof"] {
        catalog.insert(list.to_owned(), json!([]));
    }
    for relation in items(catalog.get_mut("relations")) {
        for list in ["foreign_keys", "indexes"] {
            for constraint in items(relation.get_mut(list)) {
                let deferred = definition(constraint).contains(" DEFERRABLE INITIALLY DEFERRED");
                extend(constraint, json!({ "initially_deferred": deferred }));
            }
        }
        for trigger in items(relation.get_mut("triggers")) {
            let flags = trigger_flags(definition(trigger)).context("a trigger cannot be read")?;
            extend(trigger, flags);
        }
    }
    for ty in items(catalog.get_mut("types")) {
        extend(ty, json!({ "nondeterministic": false }));
    }
    for function in items(catalog.get_mut("functions")) {
        let leakproof = is_leakproof(definition(function));
        extend(function, json!({ "leakproof": leakproof }));
    }
    let mut loaded: Loaded = serde_json::from_value(snapshot)?;
    add_grants(&mut loaded, file);
    loaded.assumptions.push(
        "this version 1 snapshot does not say whether large objects exist, which collation a domain \
         has, or whether a built-in function was marked LEAKPROOF; take a new one to have those checked"
            .to_owned(),
    );
    Ok(loaded)
}

fn items(list: Option<&mut Value>) -> impl Iterator<Item = &mut Value> {
    list.and_then(Value::as_array_mut).into_iter().flatten()
}

fn definition(object: &Value) -> &str {
    object["definition"].as_str().unwrap_or_default()
}

fn extend(object: &mut Value, members: Value) {
    if let (Value::Object(object), Value::Object(members)) = (object, members) {
        object.extend(members);
    }
}

fn trigger_flags(definition: &str) -> Option<Value> {
    let parsed = parse::statements(definition).ok()?;
    let NodeEnum::CreateTrigStmt(trigger) = parsed.first()? else { return None };
    let events = [(4, "INSERT"), (16, "UPDATE"), (8, "DELETE"), (32, "TRUNCATE")];
    let events = events.iter().filter(|(flag, _)| trigger.events & flag != 0);
    let table = |is_new| {
        let mut tables = each!(TriggerTransition in trigger.transition_rels);
        tables.find(|table| table.is_new == is_new).map(|table| &table.name)
    };
    Some(json!({
        "timing": match trigger.timing { 2 => "before", 64 => "instead", _ => "after" },
        "row": trigger.row,
        "events": events.map(|(_, event)| event).collect::<Vec<_>>(),
        "columns": parse::names(&trigger.columns),
        "arguments": parse::names(&trigger.args),
        "deferrable": trigger.deferrable,
        "initially_deferred": trigger.initdeferred,
        "old_table": table(false),
        "new_table": table(true),
    }))
}

fn is_leakproof(definition: &str) -> bool {
    matches!(parse::statements(definition).as_deref(), Ok([NodeEnum::CreateFunctionStmt(function)])
        if each!(DefElem in function.options).any(|option| option.defname == "leakproof"))
}

/// Takes the privileges on sequences and servers from the dump. With no dump they are unknown.
fn add_grants(loaded: &mut Loaded, file: &str) {
    let catalog = &mut loaded.catalog;
    let counted: Vec<_> = catalog
        .relations
        .iter()
        .flat_map(|table| table.columns.iter().map(move |column| (table, column)))
        .filter_map(|(table, column)| {
            let implied = format!("{}_{}_seq", table.name.name, column.name);
            let identity = column.generation.map(|_| implied);
            let default = column.default.clone().filter(|sql| sql.starts_with("nextval("));
            Some((default.or(identity)?, (table.name.clone(), column.name.clone())))
        })
        .collect();
    let Some(dump) = &loaded.dump else {
        loaded.skipped.extend((!counted.is_empty()).then(|| Skipped {
            location: Location { file: file.to_owned(), line: 1 },
            reason: "this version 1 snapshot lacks the grants on sequences; take a new one".into(),
            touches: counted.iter().map(|(_, (table, _))| table.to_string()).collect(),
            touches_all: false,
            narrows: false,
        }));
        return;
    };
    for line in dump.lines().filter(|line| line.starts_with("GRANT ")) {
        let parsed = parse::statements(line);
        let Ok([NodeEnum::GrantStmt(grant)]) = parsed.as_deref() else { continue };
        let named = each!(AccessPriv in grant.privileges);
        let mut privileges: Vec<_> =
            named.filter_map(|own| own.priv_name.to_uppercase().parse().ok()).collect();
        if grant.privileges.is_empty() {
            privileges = vec![Privilege::Select, Privilege::Update, Privilege::Usage];
        }
        let grants: Vec<_> = each!(RoleSpec in grant.grantees)
            .map(|role| if role.rolename.is_empty() { PUBLIC } else { &role.rolename })
            .map(|role| Grant { grantee: role.to_owned(), privileges: privileges.clone() })
            .collect();
        match grant.objtype() {
            ObjectType::ObjectSequence => {
                catalog.sequences.extend(each!(RangeVar in grant.objects).map(|own| {
                    let fed = counted.iter().filter(|(source, _)| source.contains(&own.relname));
                    Sequence {
                        name: Name { schema: own.schemaname.clone(), name: own.relname.clone() },
                        owner: String::new(),
                        grants: grants.clone(),
                        feeds: fed.map(|(_, column)| column.clone()).collect(),
                    }
                }));
            }
            ObjectType::ObjectForeignServer | ObjectType::ObjectFdw => {
                let names = parse::names(&grant.objects).into_iter().map(str::to_owned);
                catalog.servers.extend(names.map(|name| Server { name, grants: grants.clone() }));
            }
            _ => {}
        }
    }
}
