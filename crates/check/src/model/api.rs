//! What an API lets a caller name, and what it runs before each request.

use super::{
    Model, Topic,
    postgraphile::{self, Usage},
};
use crate::{
    Access,
    catalog::{Command, Function, Privilege, Relation, Schema, Service},
    model::evidence::Evidence,
    options::Input,
    program::{Program, flow::Tracer},
};

/// What a pre-request function does to the settings that policies read.
#[derive(Default)]
pub(super) struct Hook<'a> {
    /// The function, if a caller has a say in what it sets. Each proof then runs it first.
    pub steered: Option<&'a Function>,
    /// Otherwise, those of its settings that are compared with a column. Each is a context.
    pub settings: Vec<Input>,
}

impl<'a> Hook<'a> {
    pub(super) fn new(schema: &Schema<'a>, program: &Program, evidence: &Evidence<'a>) -> Self {
        let Some(function) = schema.pre_request() else { return Self::default() };
        let sets = program.summary(schema, function).sets;
        let trace = Tracer::new(schema, program).function(function);
        if !sets.is_empty() && trace.inputs.iter().any(Input::is_editable) {
            return Self { steered: Some(function), settings: Vec::new() };
        }
        let is_compared =
            |own: &Input| evidence.uses.get(own).is_some_and(|own| !own.compared.is_empty());
        let settings = sets.iter().map(|name| Input::setting(name, &[])).filter(is_compared);
        Self { steered: None, settings: settings.collect() }
    }
}

impl<'a> Model<'a> {
    /// Whether a caller can name what is in this schema. `None` if nothing says.
    pub(crate) fn serves(&self, schema: &Schema, namespace: &str) -> Option<bool> {
        match &self.served {
            _ if self.access == Access::Sql => Some(true),
            Some(served) => Some(served.contains(&namespace)),
            None if self.postgraphile == Usage::Declared => {
                Some(!self.is_declared(Topic::UnservedSchemas, namespace))
            }
            None if !schema.is_supabase || namespace == "public" => Some(true),
            None if schema.is_platform_schema(namespace) => Some(false),
            None => self.is_declared(Topic::UnservedSchemas, namespace).then_some(false),
        }
    }

    /// Whether a caller can name it, in a schema that is served.
    pub(crate) fn serves_function(&self, schema: &Schema, function: &Function) -> bool {
        let is_omitted =
            self.postgraphile == Usage::Declared && postgraphile::omits_function(schema, function);
        // A trigger function is not named in a call, so leaving it out of an API changes nothing.
        function.returns == "trigger"
            || !(is_omitted
                || self.answers.has(&(Topic::UnservedFunctions, function.name.to_string())))
    }

    /// Whether PostGraphile is the only way in, and is told to leave this out.
    pub(crate) fn omits(&self, relation: &Relation, privilege: Privilege) -> bool {
        self.postgraphile == Usage::Declared && postgraphile::omits_rows(relation, privilege)
    }

    /// Whether `role` can name the table, and is then shown every row and column.
    pub(crate) fn reads_all(&self, schema: &Schema, role: &str, table: &Relation) -> bool {
        let policies = schema.policies(role, table, Command::Select);
        let admits_all = policies.iter().all(|own| own.permissive)
            && policies.iter().any(|own| own.using.as_deref() == Some("true"));
        schema.may_use(role, &table.name.schema)
            && schema.granted(role, &table.grants, Privilege::Select)
            && self.serves_table(schema, table, Privilege::Select) == Some(true)
            && (!table.row_security || admits_all)
    }

    /// The same as `serves` for one way to use a relation. Storage and Realtime serve tables of their own.
    pub(crate) fn serves_table(
        &self,
        schema: &Schema,
        relation: &Relation,
        privilege: Privilege,
    ) -> Option<bool> {
        let has_service =
            matches!(schema.service_of(relation), Some(Service::Storage | Service::Realtime))
                || (schema.is_supabase && relation.name.to_string() == "storage.buckets");
        if has_service || (relation.published && privilege == Privilege::Select) {
            return Some(true);
        }
        if self.omits(relation, privilege) {
            return Some(false);
        }
        self.serves(schema, &relation.name.schema)
    }
}
