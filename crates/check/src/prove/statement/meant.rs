//! Ways across the wall that a schema's author may have built on purpose. Each is still a leak,
//! which carries a question until a declaration answers it.

use itertools::Itertools;

use super::{Claim, Harm, coverings::Covering};
use crate::{
    Topic,
    logic::{Example, Formula, Shape, Term},
    model::{Subject, published::Publication},
    options::Input,
    symbolic::{Clause, Effect, Machine, RowId},
};

pub(super) struct Way {
    pub subject: Subject,
    /// When a declaration would cover the harm.
    pub when: Formula,
    /// When the way alone brings the harm about, whatever else does.
    pub by_itself: Formula,
}

/// When the row is published, and when a policy admits it for that.
pub(super) fn publishes(
    machine: &mut Machine,
    row: RowId,
    publication: &Publication,
) -> (Formula, Formula) {
    let admitting = machine.alternatives.iter().filter(|own| {
        (own.subject, own.clause) == (Some(row), Clause::Using)
            && publication.sources.iter().any(|(_, sql)| *sql == own.sql)
    });
    let admitting = admitting.map(|own| own.passes).collect_vec();
    let admitted = machine.algebra.or(admitting);
    let mut ways = vec![admitted];
    if publication.is_direct {
        let (table, values) = (machine.rows[row].table, machine.rows[row].values.clone());
        let (value, _) =
            machine.aside(|own| own.eval_on(&publication.condition, &table.name.name, &values));
        ways.push(machine.algebra.is_true(&value));
    }
    let reader = if publication.subject.0 == Topic::SharedRows {
        machine.session.bound
    } else {
        Formula::TRUE
    };
    [machine.algebra.or(ways), admitted].map(|own| machine.algebra.and([own, reader])).into()
}

/// When a declaration covers the harm.
pub(super) fn declared(
    machine: &mut Machine,
    coverings: &[Covering],
    goals: &[Formula],
) -> Formula {
    let (answers, mut ways) = (&machine.model.answers, Vec::new());
    for Covering { subject, when, .. } in coverings.iter().filter(|own| answers.has(&own.subject)) {
        if goals.iter().any(|goal| !machine.impossible(&[*goal, *when])) {
            answers.rely_on(subject.0, &subject.1);
        }
        ways.push(*when);
    }
    machine.algebra.or(ways)
}

/// The ways that are worth a question.
pub(super) fn ways(
    machine: &mut Machine,
    effect: &Effect,
    harm: &Harm,
    coverings: Vec<Covering>,
) -> Vec<Way> {
    let (model, table) = (machine.model, machine.rows[harm.row()].table);
    let mut ways = Vec::new();
    if matches!(harm, Harm::Read(_)) {
        for publication in model.publications(table).iter().filter(|own| !own.is_declared) {
            let (when, admitted) = publishes(machine, harm.row(), publication);
            let by_itself = if effect.elevated { Formula::FALSE } else { admitted };
            ways.push(Way { subject: publication.subject.clone(), when, by_itself });
        }
    }
    let open =
        coverings.into_iter().filter(|own| own.is_likely && !model.answers.has(&own.subject));
    ways.extend(open.map(|own| Way {
        subject: own.subject,
        when: own.when,
        by_itself: Formula::FALSE,
    }));
    ways
}

/// When the setting is there and not empty.
pub(super) fn is_switched(machine: &mut Machine, setting: Term) -> Formula {
    let empty = machine.algebra.constant("");
    let blanks = [Term::NULL, empty].map(|blank| !machine.algebra.equal(setting, blank));
    machine.algebra.and(blanks)
}

/// When the session has no setting that the application may keep for its own jobs.
pub(super) fn no_switch(machine: &mut Machine) -> Formula {
    let switches = machine.session.switches.clone();
    let set = switches.into_iter().map(|own| is_switched(machine, own)).collect_vec();
    !machine.algebra.or(set)
}

/// A setting that the example has, with its value if that matters. One that every session starts with is not asked about.
pub(super) fn switch(
    machine: &mut Machine,
    example: &Example,
) -> Option<(Formula, Option<Subject>)> {
    let logic = &machine.algebra;
    let set = machine.session.switches.iter().filter(|own| example.mentions(**own));
    let set = set.map(|own| (*own, example.constant(logic, *own)));
    let set = set.filter(|(_, value)| {
        value.is_none_or(|own| logic.text(own).is_some_and(|text| !text.is_empty()))
    });
    let (setting, value) = set.min_by_key(|(own, value)| {
        // One that is tested for several words is a mode, which every session has.
        (value.is_none(), logic.compared_with(*own).filter(|own| logic.is_constant(*own)).count())
    })?;
    let Shape::Input(input) = logic.shape(setting) else { return None };
    let text = value.and_then(|own| logic.text(own));
    let is_default = matches!(input, Input::Setting { name, .. } if machine.default_setting(name).is_some_and(|own| text.is_none_or(|text| text == own)));
    let subject = [&*input.to_string()].into_iter().chain(text).join(" = ");
    let when = match value {
        Some(value) => machine.algebra.equal(setting, value),
        None => is_switched(machine, setting),
    };
    Some((when, (!is_default).then_some((Topic::TrustedSettings, subject))))
}

/// The claim, for examples that take this way.
pub(super) fn asking(mut claim: Claim, subject: Option<&Subject>) -> Claim {
    let Some((topic, subject)) = subject.filter(|_| !claim.is_takeover) else { return claim };
    if *topic == Topic::TrustedSettings {
        claim.cause = claim.cause.map(|cause| format!("{cause} if the session has {subject}"));
        claim.setting = Some(subject.clone());
    }
    claim.asking(*topic, subject)
}
