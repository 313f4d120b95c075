//! The obligations: one for each tenant-facing role and each thing that the catalog lets it do.
//!
//! They are listed from privileges, not from known leaks, so one that nothing examines stays open.

use std::fmt;

use strum::IntoEnumIterator;

use crate::{
    Access, Topic,
    catalog::{
        AUTH_ROLE, Command, Function, Namespace, Privilege, Relation, Schema, Sequence, Server,
        Service, UserType, UserTypeKind,
    },
    model::Model,
    options::Input,
    sql::ident,
};

/// A tenant-facing role, and the role that its session has switched to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Actor<'a> {
    pub login: &'a str,
    pub role: &'a str,
}

#[derive(Clone, Copy)]
pub(crate) enum Thing<'a> {
    Relation(&'a Relation),
    Function(&'a Function),
    Sequence(&'a Sequence),
    Type(&'a UserType),
    Schema(&'a Namespace),
    Server(&'a Server),
    /// A function, relation or setting of PostgreSQL's own, or a predefined role.
    System(&'a str),
    Database,
    /// The actor's own role.
    Role,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Right {
    Privilege(Privilege),
    /// `INSERT` and `UPDATE` together, as `ON CONFLICT DO UPDATE` uses them.
    Upsert,
    Ownership,
    /// Calling a `LEAKPROOF` function in a condition, where it runs before row security.
    EarlyCall,
    /// Setting off an event trigger, as any `CREATE` or a login does.
    Event,
    LargeObjects,
    /// A grant on something of PostgreSQL's own, or membership of a predefined role.
    Use,
    Attribute(&'static str),
    /// The role was left out of the model, perhaps wrongly.
    LeftOut,
    /// Making and editing an account, through Supabase Auth.
    SignUp,
    /// Getting a token, whose claims a hook may write.
    SignIn,
    /// Fetching an object of a public bucket.
    Download,
    /// Having Realtime send a table's changes.
    Subscribe,
}

#[derive(Clone, Copy)]
pub(crate) struct Obligation<'a> {
    pub actor: Actor<'a>,
    pub thing: Thing<'a>,
    pub right: Right,
}

impl<'a> Actor<'a> {
    pub(crate) fn of(role: &'a str) -> Self {
        Self { login: role, role }
    }
}

impl fmt::Display for Actor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.login {
            AUTH_ROLE => return f.write_str("anybody who signs up"),
            "anon" => f.write_str("anybody who is not signed in")?,
            "authenticated" => f.write_str("any signed-in user")?,
            login => f.write_str(&ident(login))?,
        }
        if self.role == self.login {
            Ok(())
        } else {
            write!(f, ", after SET ROLE {},", ident(self.role))
        }
    }
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Privilege(privilege) => privilege.fmt(f),
            Self::Upsert => f.write_str("ON CONFLICT"),
            Self::Ownership => f.write_str("ownership"),
            Self::EarlyCall => f.write_str("LEAKPROOF"),
            Self::Event => f.write_str("event trigger"),
            Self::LargeObjects => f.write_str("large objects"),
            Self::Use => f.write_str("use"),
            Self::Attribute(name) => f.write_str(name),
            Self::LeftOut => f.write_str("left out"),
            Self::SignUp => f.write_str("sign-up"),
            Self::SignIn => f.write_str("sign-in"),
            Self::Download => f.write_str("download"),
            Self::Subscribe => f.write_str("subscription"),
        }
    }
}

impl Obligation<'_> {
    /// The thing as reports name it.
    pub(crate) fn object(&self) -> String {
        match self.thing {
            Thing::Relation(Relation { name, .. })
            | Thing::Function(Function { name, .. })
            | Thing::Sequence(Sequence { name, .. })
            | Thing::Type(UserType { name, .. }) => name.to_string(),
            Thing::Schema(space) => format!("schema {}", ident(&space.name)),
            Thing::Server(server) => format!("server {}", ident(&server.name)),
            Thing::System(name) => name.to_owned(),
            Thing::Database => "the database".to_owned(),
            Thing::Role => ident(self.actor.role),
        }
    }
}

/// Every role as which a tenant's session can act.
fn actors<'a>(schema: &Schema<'a>, model: &Model<'a>) -> Vec<Actor<'a>> {
    let mut actors: Vec<_> = model.roles.iter().copied().map(Actor::of).collect();
    let names_tenant = model.contexts[0].input == Input::CurrentUser;
    for &login in model.roles.iter().filter(|_| model.access == Access::Sql) {
        for role in schema.can_become(login) {
            let is_known = |actor: &Actor| {
                actor.role == role && (!names_tenant || (actor.login == role) == (login == role))
            };
            let is_staffs =
                model.is_declared(Topic::StaffRoles, role) && model.is_powerless(schema, role);
            if !actors.iter().any(is_known) && !is_staffs {
                actors.push(Actor { login, role });
            }
        }
    }
    actors
}

/// The actors that may be meant for staff, until the schema's author says that they are not.
pub(crate) fn staff<'a>(schema: &Schema<'a>, model: &Model<'a>) -> Vec<Actor<'a>> {
    let mut actors = actors(schema, model);
    actors.retain(|own| {
        model.may_be_staff(schema, own.login, own.role)
            && !model.answers.denies(&(Topic::StaffRoles, own.role.to_owned()))
    });
    actors
}

pub(crate) fn list<'a>(schema: &Schema<'a>, model: &Model<'a>) -> Vec<Obligation<'a>> {
    let mut all = Vec::new();
    for actor in actors(schema, model) {
        let mut held =
            [on_relations(schema, actor.role), on_functions(schema, actor.role)].concat();
        if schema.is_superuser(actor.role) {
            // It holds every right, and the plainest ones say all that there is to say.
            let is_plain = |right: &Right| {
                Command::ALL
                    .map(Command::privilege)
                    .into_iter()
                    .any(|own| *right == Right::Privilege(own))
            };
            held.retain(|(_, right)| is_plain(right));
        } else {
            held.extend(on_the_rest(schema, actor));
        }
        let powers = schema.role(actor.role).into_iter().flat_map(|role| role.powers());
        held.extend(powers.map(|power| (Thing::Role, Right::Attribute(power))));
        all.extend(held.into_iter().map(|(thing, right)| Obligation { actor, thing, right }));
    }
    all.extend(through_services(schema, model));
    let left_out = model.doubtful_roles.iter().copied().map(Actor::of);
    all.extend(left_out.map(|actor| Obligation {
        actor,
        thing: Thing::Role,
        right: Right::LeftOut,
    }));
    all
}

/// What Supabase's services let a caller do with no privilege of its own, or beyond one.
fn through_services<'a>(schema: &Schema<'a>, model: &Model<'a>) -> Vec<Obligation<'a>> {
    let mut all = Vec::new();
    let mut add =
        |role, thing, right| all.push(Obligation { actor: Actor::of(role), thing, right });
    if let Some(users) = schema.table_of(Service::Auth) {
        let beside = schema.tables().filter(|own| own.name.schema == users.name.schema);
        for table in beside.filter(|own| !own.triggers.is_empty()) {
            add(AUTH_ROLE, Thing::Relation(table), Right::SignUp);
        }
        for hook in schema.token_hooks() {
            add(AUTH_ROLE, Thing::Function(hook), Right::SignIn);
        }
    }
    if let (Some(objects), Some(role)) = (schema.table_of(Service::Storage), model.roles.first()) {
        add(role, Thing::Relation(objects), Right::Download);
    }
    for table in schema.tables().filter(|own| own.published) {
        for role in model.roles.iter().filter(|role| schema.may(role, table, Privilege::Select)) {
            add(role, Thing::Relation(table), Right::Subscribe);
        }
    }
    all
}

type Held<'a> = Vec<(Thing<'a>, Right)>;

/// Reads come first, so that a finding shows the plainest statement that has its fault.
fn on_relations<'a>(schema: &Schema<'a>, role: &str) -> Held<'a> {
    let relations = schema.catalog.relations.iter();
    let mut held = Held::new();
    for privilege in Privilege::iter().take_while(|own| *own != Privilege::Execute) {
        let reached = relations.clone().filter(|own| schema.reaches(role, own, privilege));
        held.extend(reached.map(|own| (Thing::Relation(own), Right::Privilege(privilege))));
    }
    for relation in relations {
        if [Privilege::Insert, Privilege::Update]
            .iter()
            .all(|own| schema.reaches(role, relation, *own))
        {
            held.push((Thing::Relation(relation), Right::Upsert));
        }
        // The owner of a schema can drop whatever is in it.
        let space = schema.namespace(&relation.name.schema).map(|space| &space.owner);
        if [&relation.owner].into_iter().chain(space).any(|owner| schema.inherits(role, owner)) {
            held.push((Thing::Relation(relation), Right::Ownership));
        }
    }
    held
}

fn on_functions<'a>(schema: &Schema<'a>, role: &str) -> Held<'a> {
    let catalog = schema.catalog;
    // An operator or a cast runs its function for a role that could not name it.
    let operators = catalog
        .operators
        .iter()
        .filter(|own| !own.extension && schema.may_use(role, &own.name.schema));
    let behind: Vec<_> = operators
        .map(|own| &own.function)
        .chain(catalog.casts.iter().map(|own| &own.function))
        .collect();
    let mut held = Held::new();
    for function in &catalog.functions {
        held.extend(
            (function.returns == "event_trigger")
                .then_some((Thing::Function(function), Right::Event)),
        );
        let is_reached =
            schema.may_use(role, &function.name.schema) || behind.contains(&&function.name);
        if is_reached && schema.granted(role, &function.grants, Privilege::Execute) {
            held.push((Thing::Function(function), Right::Privilege(Privilege::Execute)));
            held.extend(
                function.leakproof.then_some((Thing::Function(function), Right::EarlyCall)),
            );
        }
        held.extend(
            schema
                .inherits(role, &function.owner)
                .then_some((Thing::Function(function), Right::Ownership)),
        );
    }
    held.extend(
        catalog.altered_leakproof.iter().map(|name| (Thing::System(name), Right::EarlyCall)),
    );
    held
}

fn on_the_rest<'a>(schema: &Schema<'a>, actor: Actor) -> Held<'a> {
    let (catalog, role) = (schema.catalog, actor.role);
    let sequences = catalog.sequences.iter().map(|own| (Thing::Sequence(own), &own.grants));
    let spaces = catalog.namespaces.iter().map(|own| (Thing::Schema(own), &own.grants));
    let servers = catalog.servers.iter().map(|own| (Thing::Server(own), &own.grants));
    let mut held = vec![(Thing::Database, Right::LargeObjects)];
    for (thing, grants) in
        sequences.chain(spaces).chain(servers).chain([(Thing::Database, &catalog.database.grants)])
    {
        let privileges = Privilege::iter().filter(|own| schema.granted(role, grants, *own));
        held.extend(privileges.map(|own| (thing, Right::Privilege(own))));
    }
    let writes_all = schema.inherits(role, "pg_write_all_data");
    let unlisted = catalog
        .sequences
        .iter()
        .filter(|own| writes_all && !schema.granted(role, &own.grants, Privilege::Update));
    held.extend(unlisted.map(|own| (Thing::Sequence(own), Right::Privilege(Privilege::Update))));
    for ty in &catalog.types {
        let is_usable =
            matches!(ty.kind, UserTypeKind::Domain { .. }) && schema.may_use(role, &ty.name.schema);
        held.extend(is_usable.then_some((Thing::Type(ty), Right::Privilege(Privilege::Usage))));
        held.extend(
            schema.inherits(role, &ty.owner).then_some((Thing::Type(ty), Right::Ownership)),
        );
    }
    held.extend(
        schema
            .inherits(role, &catalog.database.owner)
            .then_some((Thing::Database, Right::Ownership)),
    );
    let is_new = |name: &&str| role == actor.login || !schema.inherits(actor.login, name);
    let predefined = schema.inherited(role).filter(|name| name.starts_with("pg_")).filter(is_new);
    let granted =
        catalog.system_grants.iter().filter(|grant| schema.inherits(role, &grant.grantee));
    held.extend(
        predefined
            .chain(granted.map(|grant| &*grant.object))
            .map(|name| (Thing::System(name), Right::Use)),
    );
    held
}
