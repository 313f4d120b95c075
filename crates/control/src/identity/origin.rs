//! Who stands behind a caller. Whoever makes a credential or a user could use it, under any name.

use itertools::Itertools;

#[derive(Clone, Debug)]
pub(crate) struct Origin {
    /// Who made the caller's credential or user, then who made theirs, and so on. The operator is not listed.
    pub(crate) makers: Vec<String>,
    /// The caller's other subject at its issuer.
    pub(crate) alias: Option<String>,
    /// A user's, for people to read.
    pub(crate) name: Option<String>,
    /// It is one of our own credentials, and not a user of an outside issuer.
    pub(crate) is_credential: bool,
}

impl Origin {
    /// Every other name under which whoever is behind the caller may act.
    pub(crate) fn other_names(&self) -> Vec<String> {
        self.alias.iter().chain(&self.makers).cloned().collect()
    }

    /// The makers of what `subject`, who has this origin, makes.
    pub(crate) fn passed_on(&self, subject: &str) -> Vec<String> {
        [subject.to_owned()].into_iter().chain(self.other_names()).unique().collect()
    }

    /// For records: the makers, or the operator if there are none.
    pub(crate) fn issued_by(&self) -> Vec<String> {
        match self.makers.is_empty() && self.is_credential {
            true => vec!["operator".into()],
            false => self.makers.clone(),
        }
    }
}
