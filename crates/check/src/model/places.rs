//! Whose a row is where only its name says so: an object in a bucket, a message on a topic, a secret.

use crate::{catalog::Relation, model::Col};

/// Something worked out from a row alone, such as the first folder of its path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Column(String),
    Constant(String),
    /// SQL with a hole for each argument.
    Apply(String, Vec<Part>),
}

/// What a part names. The first kinds say most about the tenant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Holder<'a> {
    Tenant,
    /// The row that has the part in this column.
    Parent(Col<'a>),
    User,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Tie<'a> {
    pub part: Part,
    pub holder: Holder<'a>,
}

/// The rows of one bucket, and where the policies look for their owner.
#[derive(Clone, Debug)]
pub(crate) struct Place<'a> {
    /// `None` for the rows of every other bucket, or of a table that has none.
    pub bucket: Option<String>,
    /// With none, any stored row may be another tenant's.
    pub ties: Vec<Tie<'a>>,
}

pub(crate) const BUCKET: &str = "bucket_id";
/// The columns in which Storage notes who uploaded an object.
pub(crate) const UPLOADERS: [&str; 2] = ["owner", "owner_id"];

impl Tie<'_> {
    pub(crate) fn is_by_uploader(&self) -> bool {
        matches!(&self.part, Part::Column(name) if UPLOADERS.contains(&&**name))
    }
}

impl Place<'_> {
    /// Whether its policies look in different parts of a path, so that one path may have two owners.
    pub(crate) fn is_ambiguous(&self) -> bool {
        self.ties.iter().any(|tie| !tie.is_by_uploader() && tie.part != self.ties[0].part)
    }

    pub(crate) fn describe(&self, table: &Relation) -> String {
        match &self.bucket {
            Some(bucket) => format!("the bucket `{bucket}`"),
            None => table.name.to_string(),
        }
    }
}
