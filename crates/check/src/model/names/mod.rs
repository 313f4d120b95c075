//! Every guess from the name of a column, table, setting or role.
//!
//! A guess may choose the model, or turn a leak into a question. It never closes an obligation,
//! except under [`Assumption::ToolHistory`](crate::Assumption::ToolHistory).

mod meant;

pub(crate) use meant::*;

use crate::{
    catalog::{Column, Relation},
    options::Input,
};

/// How strongly a name suggests a tenant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Likeness {
    None,
    /// A tenant in some products and ordinary data in most, such as a project.
    Possible,
    Likely,
    Certain,
}

const CERTAIN: &str = "tenant org organization organisation workspace";
const LIKELY: &str = "account team company";
const POSSIBLE: &str = "agency business client clinic customer firm household merchant namespace \
                        practice project realm school shop site space store";
/// Words that say how something is identified, not what it is.
const IDENTIFIERS: &str = "id uuid guid uid identifier key ref fk pk slug code no";
const QUALIFIERS: &str = "current active owner owning app";
const USERS: &str = "user username usr sub subject member person profile actor author creator \
                     principal login email uid";
/// Parts of the names of things that only their holder should know.
pub(crate) const SECRETS: [&str; 9] =
    ["token", "secret", "hash", "digest", "passw", "pwd", "apikey", "api_key", "credential"];
/// Parts of the names of settings that often have a secret inside them.
pub(crate) const NEAR_SECRETS: [&str; 3] = ["key", "conninfo", "url"];
/// What marks a user as the operator's rather than a tenant's.
const STAFF_MARKS: [&str; 8] =
    ["super", "staff", "platform", "support", "global", "system", "operator", "internal"];
const RANKS: &str = "role rank level tier plan permission";
const STATES: &str = "status state active enabled verified approved confirmed accepted pending invited \
                      removed deleted revoked suspended disabled banned blocked archived left ended \
                      expire expired expiry until deactivated";
/// The tables that migration tools, and PostGIS, keep for themselves.
const HISTORIES: &str = "_prisma_migrations _sqlx_migrations __diesel_schema_migrations \
    __drizzle_migrations __efmigrationshistory alembic_version ar_internal_metadata \
    atlas_schema_revisions databasechangelog databasechangeloglock django_migrations \
    flyway_schema_history goose_db_version knex_migrations knex_migrations_lock kysely_migration \
    kysely_migration_lock pgmigrations schema_migrations seaql_migrations sequelizemeta \
    spatial_ref_sys typeorm_metadata";
const STAFF: &str = "admin administrator analyst analytics audit auditor backup batch bi billing \
                     cron dba deploy etl export finance flyway import importer ingest job \
                     liquibase loader maintenance migrate migration migrator monitor monitoring \
                     operation operator ops owner publisher replication replicator report \
                     reporter reporting scheduler service staff support worker";
const APPLICATIONS: &str = "anon anonymous api app application authenticated backend client \
                            customer frontend guest mobile portal shop site storefront tenant \
                            visitor web webapp website";

/// The lower-case words of a name in `snake_case`, `camelCase` or with any punctuation.
fn words(name: &str) -> Vec<String> {
    let mut words = vec![String::new()];
    let mut after_lower = false;
    for letter in name.chars() {
        if !letter.is_alphanumeric() || after_lower && letter.is_uppercase() {
            words.push(String::new());
        }
        after_lower = letter.is_lowercase();
        if let Some(word) = words.last_mut().filter(|_| letter.is_alphanumeric()) {
            word.extend(letter.to_lowercase());
        }
    }
    words.retain(|word| !word.is_empty());
    words
}

/// A name without case or punctuation, so that `tenant_id` and `"tenantId"` are one.
pub(crate) fn fold(name: &str) -> String {
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// The folded name and what it could be the plural of.
pub(super) fn singulars(name: &str) -> Vec<String> {
    let name = fold(name);
    let endings = [("", ""), ("s", ""), ("es", ""), ("ies", "y")];
    endings
        .iter()
        .filter_map(|(many, one)| Some(name.strip_suffix(many)?.to_owned() + one))
        .collect()
}

/// The first word of a name with several, which a family of tables may share.
pub(super) fn prefix(name: &str) -> Option<String> {
    Some(words(name)).filter(|words| words.len() > 1)?.into_iter().next()
}

/// What a column such as `invoice_id` refers to, folded.
pub(super) fn stem(column: &str) -> Option<String> {
    let mut words = words(column);
    let last = words.pop()?;
    (!words.is_empty() && ["id", "uuid"].contains(&last.as_str())).then(|| words.concat())
}

/// Whether a column such as `item_id` has an `item_type` beside it, and no foreign key.
pub(crate) fn is_polymorphic(table: &Relation, column: &str) -> bool {
    let is_type = |stem: &str, name: &str| {
        fold(name).strip_prefix(stem).is_some_and(|rest| ["type", "kind", "table"].contains(&rest))
    };
    stem(column).is_some_and(|stem| table.columns.iter().any(|own| is_type(&stem, &own.name)))
        && !table.foreign_keys.iter().flat_map(|key| &key.columns).any(|own| own == column)
}

/// Whether `word` is in `list`, as it stands, in the plural or run together with `id`.
fn is_in(word: &str, list: &str) -> bool {
    list.split(' ').any(|own| match word.strip_prefix(own) {
        Some(ending) => ["", "s", "es", "id"].contains(&ending),
        None => own.strip_suffix('y').is_some_and(|root| word.strip_prefix(root) == Some("ies")),
    })
}

fn mentions(name: &str, list: &str) -> bool {
    words(name).iter().any(|word| is_in(word, list))
}

fn word_likeness(word: &str) -> Likeness {
    [(CERTAIN, Likeness::Certain), (LIKELY, Likeness::Likely), (POSSIBLE, Likeness::Possible)]
        .into_iter()
        .find_map(|(list, likeness)| is_in(word, list).then_some(likeness))
        .unwrap_or(Likeness::None)
}

pub(super) fn column_likeness(name: &str) -> Likeness {
    let mut words = words(name);
    let bare = words.len() == 1 && !name.to_lowercase().ends_with("id");
    let many = words.last().is_some_and(|last| last.ends_with("ids"));
    words.retain(|word| !is_in(word, IDENTIFIERS) && !is_in(word, QUALIFIERS));
    match words.as_slice() {
        // A bare `company` or `organization` is as often a line of an address.
        [word] if bare && !["tenant", "org", "workspace"].contains(&word.as_str()) => {
            Likeness::None
        }
        [word] if !many => word_likeness(word),
        _ => Likeness::None,
    }
}

/// Goes by the last word, since products put their own name first.
pub(super) fn table_likeness(name: &str) -> Likeness {
    last_word(name).map_or(Likeness::None, |word| word_likeness(&word))
}

fn last_word(table: &str) -> Option<String> {
    words(table).into_iter().rfind(|word| word != "table")
}

pub(crate) fn is_users_table(name: &str) -> bool {
    last_word(name).is_some_and(|word| is_in(&word, "user profile person people"))
}

pub(crate) fn grants_access(table: &str) -> bool {
    lists_people(table)
        || mentions(table, "role permission access staff employee collaborator participant")
}

/// Whether its rows ask to be let in, and do not let anybody in.
pub(super) fn lists_requests(table: &str) -> bool {
    last_word(table).is_some_and(|word| is_in(&word, "request claim application"))
}

pub(super) fn lists_people(table: &str) -> bool {
    is_users_table(table) || is_membership_table(table)
}

pub(crate) fn is_membership_table(name: &str) -> bool {
    mentions(name, "member membership")
}

pub(super) fn is_user_column(name: &str) -> bool {
    column_likeness(name) < Likeness::Likely
        && (mentions(name, USERS) || mentions(name, "owner") || is_attribution(name))
}

/// Whether a column only records who did something, as `created_by` does.
pub(super) fn is_attribution(name: &str) -> bool {
    let mut telling = words(name).into_iter().filter(|word| !is_in(word, "id uuid user"));
    telling.next_back().is_some_and(|last| last == "by")
        || mentions(name, "author creator editor modifier updater approver reviewer")
        || ["createdby", "updatedby"].iter().any(|start| fold(name).starts_with(start))
}

pub(crate) fn is_credential(name: &str) -> bool {
    is_secret(name) || mentions(name, "key session sid")
}

fn has_part(name: &str, parts: &[&str]) -> bool {
    let name = name.to_lowercase();
    parts.iter().any(|part| name.contains(part))
}

pub(crate) fn is_secret(name: &str) -> bool {
    has_part(name, &SECRETS)
}

/// Neither a count of tokens nor a hash of the row's content is one.
pub(super) fn holds_secret(column: &Column) -> bool {
    let is_checksum = words(&column.name).iter().all(|word| {
        is_in(word, "hash digest content file payload image blob block commit tx transaction")
    });
    is_secret(&column.name)
        && !is_checksum
        && stem(&column.name).is_none_or(|own| own != "credential")
        && !["integer", "bigint", "boolean"].contains(&&*column.sql_type)
        && !column.sql_type.starts_with("timestamp")
}

pub(crate) fn is_address(column: &str) -> bool {
    last_word(column).is_some_and(|word| is_in(&word, "email mail phone"))
}

/// Whether a header tells where a request comes from, and not who sends it.
pub(super) fn describes_client(input: &Input) -> bool {
    mentions(leaf(input), "ip forwarded agent origin referer host")
}

pub(crate) fn is_digest(column: &str) -> bool {
    has_part(column, &["hash", "digest", "sha", "hmac"])
}

pub(crate) fn may_hold_secret(setting: &str) -> bool {
    is_secret(setting) || has_part(setting, &NEAR_SECRETS)
}

/// Whether whoever knows a value of this column has been let in on purpose.
pub(crate) fn admits_its_holder(table: &str, column: &str) -> bool {
    is_credential(column) || has_part(column, &["code", "invit"]) || has_part(table, &["invit"])
}

/// The same for a column whose values are codes or random ids, and not addresses or numbers.
pub(crate) fn is_invitation_code(table: &str, column: &str, is_random: bool) -> bool {
    let invites = |name| has_part(name, &["invit", "join", "access", "share"]);
    (mentions(column, "code") && (is_random || invites(table) || invites(column)))
        || (is_random && has_part(table, &["invit"]))
}

pub(crate) fn marks_staff(text: &str) -> bool {
    has_part(text, &STAFF_MARKS)
}

/// In any row but a user's, the same word is for the top of a tree.
pub(crate) fn marks_root_user(column: &str) -> bool {
    mentions(column, "root master")
}

/// Whether a rank's name has no word but those that a tenant's own members go by.
pub(crate) fn is_members_rank(rank: &str) -> bool {
    let ranks = "owner admin administrator manager member user editor viewer reader writer guest \
                 contributor collaborator lead billing employee read write only true";
    words(rank).iter().all(|word| is_in(word, ranks) || word_likeness(word) > Likeness::None)
}

/// Whether a table lists the operator's people even though it has a tenant column, as `staff` does not.
pub(crate) fn marks_operator(table: &str) -> bool {
    has_part(table, &["super", "platform"]) && has_part(table, &["admin", "user"])
}

pub(crate) fn lists_staff(table: &str) -> bool {
    marks_staff(table) || has_part(table, &["admin"])
}

/// Whether a column says if a row is in force, as `status` and `removed_at` do.
pub(crate) fn is_state(column: &str) -> bool {
    mentions(column, STATES) && !is_attribution(column)
}

pub(crate) fn is_rank(column: &str) -> bool {
    mentions(column, RANKS) || mentions(column, "admin")
}

/// Whether a column says what a user is or may do, and not whom they belong to.
pub(super) fn is_standing(column: &str) -> bool {
    column_likeness(column) == Likeness::None && (mentions(column, RANKS) || is_state(column))
}

/// Whether the user edits this column of a platform's own table through the platform.
pub(crate) fn is_user_metadata(column: &str) -> bool {
    column.contains("user_meta")
}

pub(crate) fn is_tool_history(table: &str) -> bool {
    HISTORIES.split(' ').any(|own| own.eq_ignore_ascii_case(table))
}

pub(crate) fn is_staff_role(name: &str) -> bool {
    mentions(name, STAFF)
}

pub(crate) fn is_application_role(name: &str) -> bool {
    mentions(name, APPLICATIONS) && !is_staff_role(name)
}

pub(crate) fn is_anonymous_role(name: &str) -> bool {
    mentions(name, "anon anonymous")
}

/// Whether a role that reaches other tenants may be meant to. A tenant's own admin is not.
pub(super) fn suggests_staff(role: &str) -> bool {
    (is_staff_role(role) || marks_staff(role))
        && words(role).iter().all(|word| word_likeness(word) < Likeness::Likely)
}

/// The word of a key's or root table's name that says what a tenant is.
pub(super) fn tenant_noun(name: &str) -> Option<&'static str> {
    let mut nouns = [CERTAIN, LIKELY, POSSIBLE].into_iter().flat_map(|list| list.split(' '));
    let noun = nouns.find(|noun| mentions(name, noun))?;
    Some(if noun == "org" { "organisation" } else { noun })
}

/// Whether an input plainly names the session's user or tenant, and so is no switch.
pub(crate) fn names_identity(input: &Input) -> bool {
    (is_user_input(input) || input_likeness(input) >= Likeness::Likely) && extra_words(input) == 0
}

/// The last part of an input's name, which says what it holds.
fn leaf(input: &Input) -> &str {
    match input {
        Input::CurrentUser => "",
        Input::Setting { name, path } => match path.as_slice() {
            [.., parent, last] if is_in(last, IDENTIFIERS) => parent,
            [.., last] => last,
            [] => name.rsplit('.').find(|part| *part != "id").unwrap_or(name),
        },
    }
}

pub(super) fn input_likeness(input: &Input) -> Likeness {
    words(leaf(input)).iter().map(|word| word_likeness(word)).max().unwrap_or(Likeness::None)
}

/// Whether a column has the input's name, as `vessel_id` has that of `app.current_vessel`.
pub(crate) fn is_named_after(column: &str, input: &Input) -> bool {
    let core = |name| {
        let words = words(name).into_iter();
        words
            .filter(|word| !is_in(word, IDENTIFIERS) && !is_in(word, QUALIFIERS))
            .collect::<String>()
    };
    let wanted = core(leaf(input));
    !wanted.is_empty() && core(column) == wanted
}

pub(super) fn is_user_input(input: &Input) -> bool {
    mentions(leaf(input), USERS) && input_likeness(input) < Likeness::Likely
}

/// How many words of an input's name qualify it, as in `app.tenant_override`.
pub(super) fn extra_words(input: &Input) -> usize {
    let plain = |word: &str| {
        word_likeness(word) > Likeness::None
            || [IDENTIFIERS, QUALIFIERS, "user sub"].iter().any(|list| is_in(word, list))
    };
    words(leaf(input)).iter().filter(|word| !plain(word)).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tenant_columns_are_known_in_any_spelling() {
        for name in ["tenant_id", "tenantId", "TENANTID", "tenant", "fk_org", "OrganizationID"] {
            assert_eq!(column_likeness(name), Likeness::Certain, "{name}");
        }
        for name in ["company", "tenant_count", "stripe_account_id", "team_ids", "origin", "id"] {
            assert_eq!(column_likeness(name), Likeness::None, "{name}");
        }
    }

    #[test]
    fn tables_are_known_in_the_plural_and_behind_a_prefix() {
        assert_eq!(table_likeness("companies"), Likeness::Likely);
        assert_eq!(table_likeness("Shop_TeamTable"), Likeness::Likely);
        assert_eq!(table_likeness("tenant_settings"), Likeness::None);
        assert!(singulars("Categories").contains(&stem("categoryId").unwrap()));
    }
}
