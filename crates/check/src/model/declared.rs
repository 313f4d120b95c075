//! What a schema cannot say, and its author can: the questions, and the answers to them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::{AtomicBool, Ordering},
};

/// What a question is about: a kind of declaration, and the table, role or value that it names.
pub(crate) type Subject = (Topic, String);

/// The author's answer about one subject.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Answer {
    pub topic: Topic,
    pub subject: String,
    /// True for a `[[declare]]` entry, and false for a `[[deny]]` entry.
    pub is_meant: bool,
    pub reason: String,
}

/// The answers, each with its subject as reports name it.
#[derive(Default)]
pub(crate) struct Answers {
    /// With the reason, and whether a proof has relied on it.
    declared: BTreeMap<Subject, (String, AtomicBool)>,
    denied: BTreeSet<Subject>,
    /// Declarations whose subject the schema does not have.
    missing: Vec<Answer>,
}

impl Answers {
    /// `found` is the subject as reports name it, if it exists.
    pub(super) fn add(&mut self, answer: &Answer, found: Option<String>) {
        match (found.map(|subject| (answer.topic, subject)), answer.is_meant) {
            (Some(subject), true) => {
                let is_used = AtomicBool::new(answer.topic.shapes_model());
                self.declared.insert(subject, (answer.reason.clone(), is_used));
            }
            (Some(subject), false) => drop(self.denied.insert(subject)),
            (None, true) => self.missing.push(answer.clone()),
            (None, false) => {}
        }
    }

    /// Whether it is declared. If so, the verdict is taken to rest on it.
    pub(crate) fn rely_on(&self, topic: Topic, subject: impl ToString) -> bool {
        let entry = (!self.declared.is_empty()).then(|| (topic, subject.to_string()));
        let entry = entry.and_then(|subject| self.declared.get(&subject));
        entry.inspect(|(_, is_used)| is_used.store(true, Ordering::Relaxed)).is_some()
    }

    pub(crate) fn has(&self, subject: &Subject) -> bool {
        self.declared.contains_key(subject)
    }

    pub(crate) fn denies(&self, subject: &Subject) -> bool {
        self.denied.contains(subject)
    }

    /// Whether the author has said that some rows of `table` are not for others.
    pub(crate) fn denies_publishing(&self, table: &str) -> bool {
        self.denied.iter().any(|(topic, subject)| {
            matches!(topic, Topic::PublicRows | Topic::SharedRows)
                && super::published::parts(subject).0.trim() == table
        })
    }

    pub(crate) fn subjects(&self, topic: Topic) -> impl Iterator<Item = &str> {
        let all = self.declared.keys().filter(move |(own, _)| *own == topic);
        all.map(|(_, subject)| subject.as_str())
    }

    /// Each declaration with its reason, and whether a proof has relied on it, if its subject exists.
    pub(crate) fn all(&self) -> impl Iterator<Item = (Topic, &str, &str, Option<bool>)> {
        let found = self.declared.iter().map(|((topic, subject), (reason, is_used))| {
            (*topic, &**subject, &**reason, Some(is_used.load(Ordering::Relaxed)))
        });
        found.chain(self.missing.iter().map(|own| (own.topic, &*own.subject, &*own.reason, None)))
    }
}

/// A kind of declaration. Its name is the key in a `[[declare]]` entry of `partywall.toml`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, strum::Display, strum::EnumIter,
)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Topic {
    /// These tables hold nothing of any one tenant's.
    NoTenantData,
    /// Rows with these keys are no tenant's, and every tenant may read them.
    SharedKeys,
    /// No tenant's session uses these roles.
    StaffRoles,
    /// Every row of these tables makes its user a full member of its tenant.
    Memberships,
    /// Each user whose rows these tables hold is a member of one tenant only.
    SingleTenantUsers,
    /// A tenant may learn whether an identifier is in use in these tables.
    PublicIds,
    /// These tables refer to no large object.
    NoLargeObjects,
    /// Only staff get these marks: a row in a table, a column, or one rank: `TABLE.COLUMN = VALUE`.
    StaffMarks,
    /// No tenant's session has these settings or signed claims.
    TrustedSettings,
    /// Whoever holds the token or has the address in a row of these tables is meant to be let in.
    Invitations,
    /// Anybody may read the objects of these buckets.
    SharedBuckets,
    /// Every subscriber may learn the primary key of a deleted row of these tables.
    PublicKeys,
    /// The API does not serve these schemas.
    UnservedSchemas,
    /// The application connects as these roles, which are made elsewhere and are ordinary ones.
    OrdinaryRoles,
    /// Anybody may read these rows: `TABLE WHERE CONDITION`, or a whole table.
    PublicRows,
    /// The same for every tenant, but not for a session that has none.
    SharedRows,
    /// Anybody may read what these views and functions give, or these trigger functions read.
    PublicResults,
    /// These values are unique across tenants on purpose: `TABLE (COLUMNS)`.
    GlobalValues,
    /// These foreign keys may point at another tenant's row: `TABLE (COLUMN)`.
    LooseReferences,
    /// These tables are queues that hold every tenant's work.
    SharedQueues,
    /// Only trusted code names these tables: sign-in, a job, or code that picks the tenant itself.
    TrustedTables,
    /// A session that names no tenant is meant to act as these.
    DefaultTenants,
    /// These may show anybody the rows that belong with a public one: `NAME WITH TABLE WHERE CONDITION`.
    PublicWith,
    /// A tenant may read these rows where they stand for one of its members: `TABLE.COLUMN WHERE CONDITION`.
    PersonalTenants,
    /// Anybody may change and delete the objects of these buckets.
    WritableBuckets,
    /// No caller can name these functions. They run only inside other functions, policies and triggers.
    UnservedFunctions,
    /// Tenants reach the database only through this API, which serves what its smart tags say.
    ServedBy,
    /// Anybody may run these functions, which take no argument, at any time.
    Housekeeping,
    /// These text columns hold UUIDs, so no two tenants' keys differ only in how one is spelt.
    UuidKeys,
    /// The application's role has no grant on the partitions of these tables.
    HiddenPartitions,
    /// Only trusted code writes these tables, which belong to no tenant or have no row security.
    TrustedWrites,
    /// The tenants with these keys are the operator's own, and their members are staff.
    StaffTenants,
    /// These settings name only the session's user or tenant, parts of it, or the account above it.
    OwnSettings,
    /// Anybody may set off the functions that count or stamp these columns: `TABLE (COLUMNS)`.
    Counters,
    /// Anybody may call these functions, with all that they read and change.
    PublicCalls,
    /// No session of these roles sends DDL or `TRUNCATE`.
    NoDdl,
    /// These ways through a policy are meant to admit rows of other tenants: `TABLE POLICY NAME #CHECKSUM`.
    MeantPolicies,
}

impl Topic {
    /// Whether it is part of the model, so that every proof rests on it.
    fn shapes_model(self) -> bool {
        matches!(self, Self::StaffRoles | Self::OrdinaryRoles)
    }

    /// Subjects with the same result share one question. A whole table is asked about apart from
    /// some of a table's rows, since it is more often a mistake.
    pub(crate) fn question_key(self, subject: &str) -> (Self, &str) {
        match self {
            Self::PublicRows | Self::SharedRows if super::published::parts(subject).1.is_some() => {
                (Self::PublicRows, "some rows")
            }
            Self::PublicRows | Self::SharedRows => (Self::PublicRows, ""),
            Self::Counters | Self::PublicCalls => (Self::Housekeeping, ""),
            Self::TrustedSettings => {
                (self, super::names::setting_family(setting_and_value(subject).0))
            }
            Self::StaffRoles | Self::StaffMarks | Self::SharedKeys | Self::OrdinaryRoles => {
                (self, subject)
            }
            _ => (self, ""),
        }
    }

    /// The question about `subjects`, and the reason that a "yes" gives.
    pub(crate) fn question(self, subjects: &str) -> (String, &'static str) {
        match self {
            Self::NoTenantData => (
                format!(
                    "Is everything in {subjects} the same for every tenant, with no one tenant's data?"
                ),
                "These hold no one tenant's data.",
            ),
            Self::SharedKeys => (
                format!(
                    "Are rows with the key {subjects} for every tenant to read, and no tenant's own?"
                ),
                "This key marks built-in rows.",
            ),
            Self::StaffRoles => (
                format!("Is the role {subjects} only for staff or trusted jobs?"),
                "No tenant's session uses this role.",
            ),
            Self::Memberships => (
                format!(
                    "Does every row of {subjects} make its user a full member, whatever else it says?"
                ),
                "A user is a member for as long as the row exists.",
            ),
            Self::SingleTenantUsers => (
                format!("Is each user in {subjects} a member of one tenant only?"),
                "No user joins a second tenant.",
            ),
            Self::PublicIds => (
                format!("May a tenant learn whether an identifier is in use in {subjects}?"),
                "That an identifier is in use tells nothing.",
            ),
            Self::OrdinaryRoles => (
                format!(
                    "Does the application connect as an ordinary role like {subjects}, which owns no table and does not bypass row security?"
                ),
                "The role is made elsewhere, with no more than ordinary grants.",
            ),
            Self::StaffMarks if subjects.contains(" = ") => (
                format!("Is everyone with {subjects} one of your own staff, who may reach every tenant?"),
                "Only our own staff have this rank.",
            ),
            Self::StaffTenants => (
                format!("Is the tenant {subjects} your own, so that its members are staff who may reach every tenant?"),
                "This tenant is our own, and its members are staff.",
            ),
            Self::OwnSettings => (
                format!(
                    "Does the application set {subjects} only to the session's own user or tenant, to parts of it, or to the account above it?"
                ),
                "This setting never names what is another tenant's.",
            ),
            Self::TrustedWrites => (
                format!(
                    "Does only trusted code, such as sign-up or an operator's tool, write {subjects}?"
                ),
                "No tenant's request writes these tables.",
            ),
            Self::StaffMarks => (
                format!(
                    "Does {subjects} mark staff or members, in a way that no user can give themselves?"
                ),
                "Only trusted code gives this mark.",
            ),
            Self::TrustedSettings => (
                format!("Do only staff or trusted jobs have {subjects}?"),
                "No tenant's session has this.",
            ),
            Self::Invitations => (
                format!(
                    "Is whoever holds the token, or has the address, in a row of {subjects} meant to be let in, to all that it opens?"
                ),
                "These rows let their holder in on purpose.",
            ),
            Self::SharedBuckets => (
                format!("May anybody read every object in the bucket {subjects}?"),
                "These objects are for anybody to read.",
            ),
            Self::PublicKeys => (
                format!(
                    "May every subscriber learn the primary key of a deleted row of {subjects}?"
                ),
                "These keys tell nothing.",
            ),
            Self::UnservedSchemas => (
                format!("Is the schema {subjects} left out of those that the API serves?"),
                "The API does not serve this schema.",
            ),
            Self::UnservedFunctions => (
                format!("Does the API keep callers from naming these functions: {subjects}?"),
                "The API does not serve these functions.",
            ),
            Self::ServedBy => (
                "Do tenants reach the database only through PostGraphile 4, with the smart tags in this schema?".to_owned(),
                "PostGraphile 4 is the only way in, and no plugin serves what a tag leaves out.",
            ),
            Self::PublicRows | Self::SharedRows => (
                format!("Are these rows meant to be read outside their tenant: {subjects}?"),
                "These rows are published on purpose.",
            ),
            Self::PublicResults => (
                format!("May anybody read all that {subjects} gives, of any tenant?"),
                "What these give is published on purpose.",
            ),
            Self::GlobalValues => (
                format!(
                    "Are these values meant to be unique across all tenants, so that any tenant can learn that one is taken: {subjects}?"
                ),
                "These values are unique across tenants on purpose.",
            ),
            Self::LooseReferences => (
                format!(
                    "Does the application check these references itself, or is it harmless if one points at another tenant's row: {subjects}?"
                ),
                "The application checks these references, or shows nothing through them.",
            ),
            Self::SharedQueues => (
                format!("Is {subjects} a queue for all tenants, which only trusted code works on?"),
                "Only trusted code works on this queue.",
            ),
            Self::TrustedTables => (
                format!(
                    "Is {subjects} used only by trusted code, such as sign-in, a job for all tenants, or queries that name the tenant themselves?"
                ),
                "Only trusted code uses these, and it keeps tenants apart itself.",
            ),
            Self::DefaultTenants => (
                format!("Is a session that sets no tenant meant to act as the tenant {subjects}?"),
                "A session that sets no tenant acts as this one on purpose.",
            ),
            Self::PublicWith => (
                format!(
                    "May anybody read these rows where they belong with one that is public: {subjects}?"
                ),
                "These rows are published along with the row that they belong with.",
            ),
            Self::PersonalTenants => (
                format!(
                    "May a tenant read the personal tenant of one of its own members: {subjects}?"
                ),
                "A personal tenant's row is its user's profile.",
            ),
            Self::WritableBuckets => (
                format!("May anybody change and delete every object in the bucket {subjects}?"),
                "No tenant keeps anything in this bucket.",
            ),
            Self::Housekeeping | Self::Counters | Self::PublicCalls => (
                format!("May anybody set these off at any time, also for other tenants: {subjects}?"),
                "What these do to another tenant's rows is meant, or harmless.",
            ),
            Self::NoDdl => (
                format!("Does only your own code send statements as {subjects}, so that no tenant can have it send DDL or TRUNCATE?"),
                "Tenants supply only parameters, never SQL.",
            ),
            Self::MeantPolicies => (
                format!("Are these meant to open a row to a user outside its tenant, as to a guest or a follower: {subjects}?"),
                "These share rows across tenants on purpose.",
            ),
            Self::HiddenPartitions => (
                format!("Is the application's role granted only {subjects}, and none of the partitions?"),
                "The role has no grant on any partition.",
            ),
            Self::UuidKeys => (
                format!("Is each tenant's UUID always spelt in one way, such as lower case, in the text column {subjects} and in the context?"),
                "Only the application makes these keys, and it spells them alike.",
            ),
            Self::NoLargeObjects => (
                format!("Does {subjects} keep all of its data out of large objects?"),
                "No row here refers to a large object.",
            ),
        }
    }
}

/// The parts of `setting:app.mode = system`. With no value, any is meant.
pub(crate) fn setting_and_value(subject: &str) -> (&str, Option<&str>) {
    subject
        .split_once('=')
        .map_or((subject, None), |(name, value)| (name.trim(), Some(value.trim())))
}
