//! What a schema cannot say, and its author can: the questions, and the declarations that answer them.

/// A kind of declaration. Its name is the key in a `[[declare]]` entry of `partywall.toml`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, strum::Display)]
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
    /// Only staff get these marks: a row in a table, or a value in a column.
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
}

impl Topic {
    /// Whether its subjects are tables.
    pub(crate) fn is_about_tables(self) -> bool {
        !matches!(
            self,
            Self::SharedKeys
                | Self::StaffRoles
                | Self::StaffMarks
                | Self::TrustedSettings
                | Self::SharedBuckets
                | Self::UnservedSchemas
                | Self::OrdinaryRoles
        )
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
            Self::StaffMarks => (
                format!("Does {subjects} mark staff, in a way that no tenant's user can get?"),
                "Only staff get this mark.",
            ),
            Self::TrustedSettings => (
                format!("Is {subjects} set only for staff or trusted jobs?"),
                "No tenant's session has this.",
            ),
            Self::Invitations => (
                format!(
                    "Is whoever holds the token, or has the address, in a row of {subjects} meant to be let in?"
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
            Self::NoLargeObjects => (
                format!("Does {subjects} keep all of its data out of large objects?"),
                "No row here refers to a large object.",
            ),
        }
    }
}
