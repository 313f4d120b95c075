//! Looks for an example of a harm, the most ordinary kind first.

use super::{Harm, marks};
use crate::{
    Topic,
    logic::{Answer, Example, Formula, Shape, Term},
    symbolic::{Machine, State},
};

const MAX_MARKS: usize = 8;
pub(super) const NAMES_OTHER_USER: &str = "if a row of one tenant names a user of another";

pub(super) enum Found {
    Nothing,
    /// The most exact first, each with the goals that it meets. Never empty.
    Examples(Vec<(Example, Vec<Formula>)>),
    Doubt(Doubt),
}

/// It can happen only in a way that may well be intended or out of reach.
pub(super) struct Doubt {
    pub why: String,
    pub question: Option<(Topic, String)>,
    /// Whoever is let in with a token is a member like any other, so other proofs stand.
    pub is_invited: bool,
}

impl Doubt {
    fn gave_up() -> Self {
        Self { why: "the solver gave up".to_owned(), question: None, is_invited: false }
    }

    pub(super) fn only(condition: &str) -> Self {
        Self { why: format!("it can happen only {condition}"), question: None, is_invited: false }
    }
}

/// How many examples are of use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wanted {
    /// One for each kind of session: with a context and without, honest and with forged tables.
    EachKind,
    First,
}

pub(super) fn search(machine: &mut Machine, goal: Formula, harm: &Harm, wanted: Wanted) -> Found {
    match machine.solve(&[goal]) {
        Answer::Impossible => return Found::Nothing,
        Answer::TooHard => return Found::Doubt(Doubt::gave_up()),
        Answer::Possible(_) => {}
    }
    // The harm of a clash lies in trying values out, so a secret is no excuse.
    let guessing = matches!(harm, Harm::Clash(..));
    let (premises, bound) = (machine.premises, machine.session.bound);
    let doubts = [
        (premises.users_stay_home, NAMES_OTHER_USER),
        (
            premises.no_special_claim,
            "if the session has a signed claim or server setting beyond its context",
        ),
    ];
    let secrets = if guessing { Formula::TRUE } else { premises.secrets_are_kept };
    let (mut marked, mut examples) = (None, Vec::<(Example, _)>::new());
    // The goal, less the ways to it that are declared to be meant.
    let mut undeclared = vec![goal];
    for extra in [
        [bound, premises.no_forgery],
        [!bound, premises.no_forgery],
        [bound, Formula::TRUE],
        [!bound, Formula::TRUE],
    ] {
        let has_forgery = machine.rows.iter().any(|row| row.state == State::Forged);
        if (extra[1] == Formula::TRUE && !has_forgery)
            || (wanted == Wanted::First && !examples.is_empty())
        {
            break;
        }
        let mut goals: Vec<_> = doubts
            .iter()
            .map(|(premise, _)| *premise)
            .chain(extra)
            .chain([secrets, goal])
            .collect();
        for _ in 0..MAX_MARKS {
            let Some(example) = machine.example(&goals) else { break };
            let Some((mark, doubt)) = marks::find(machine, &example, harm, extra[0] == bound)
            else {
                examples.push((example, goals));
                break;
            };
            goals.push(!mark);
            match &doubt.question {
                Some((topic, subject)) if machine.model.is_declared(*topic, subject) => {
                    undeclared.push(!mark)
                }
                _ => marked = Some(doubt),
            }
        }
    }
    if !examples.is_empty() {
        examples.sort_by_cached_key(|(example, _)| {
            example.classes.terms().any(|term| machine.algebra.is_gap(term))
        });
        return Found::Examples(examples);
    }
    let goal = machine.algebra.and(undeclared);
    let example = match machine.solve(&[goal]) {
        Answer::Impossible => return Found::Nothing,
        Answer::TooHard => return Found::Doubt(Doubt::gave_up()),
        Answer::Possible(example) => example,
    };
    if let Some(doubt) = marked {
        return Found::Doubt(doubt);
    }
    let [(at_home, astray), (plain, special)] = doubts;
    let without =
        |machine: &mut Machine, kept: [Formula; 2]| machine.example(&[goal, kept[0], kept[1]]);
    Found::Doubt(if let Some(example) = without(machine, [at_home, plain]) {
        invitation(machine, &example)
    } else if let Some(example) = without(machine, [at_home, secrets]) {
        Doubt { question: trusted_setting(machine, &example), ..Doubt::only(special) }
    } else if machine.impossible(&[goal, secrets]) {
        invitation(machine, &example)
    } else {
        Doubt::only(astray)
    })
}

/// A further example for a witness, as ordinary as those of `search`. What rules marks out is added to `goals`.
pub(super) fn spare_example(
    machine: &mut Machine,
    goals: &mut Vec<Formula>,
    harm: &Harm,
) -> Option<Example> {
    for _ in 0..MAX_MARKS {
        let example = machine.spare_example(goals)?;
        let is_bound = example.evaluate(&machine.algebra, machine.session.bound);
        match machine.sparing(|machine| marks::find(machine, &example, harm, is_bound)) {
            Some((mark, _)) => goals.push(!mark),
            None => return Some(example),
        }
    }
    None
}

fn invitation(machine: &Machine, example: &Example) -> Doubt {
    let mut admissions = machine.admissions().iter();
    let table = admissions.find(|(_, admits)| example.evaluate(&machine.algebra, *admits));
    let Some((table, _)) = table else {
        return Doubt::only("if the session is no ordinary tenant's");
    };
    let why = format!(
        "if the caller has the token or the address in the other tenant's row of {}",
        table.name
    );
    let question = Some((Topic::Invitations, table.name.to_string()));
    Doubt { question, is_invited: true, ..Doubt::only(&why) }
}

fn trusted_setting(machine: &Machine, example: &Example) -> Option<(Topic, String)> {
    let logic = &machine.algebra;
    let is_set = |term: &&Term| {
        example.mentions(**term) && example.constant(logic, **term) != Some(Term::NULL)
    };
    machine.session.trusted.iter().filter(is_set).find_map(|term| match logic.shape(*term) {
        Shape::Input(input) if !machine.model.is_declared(Topic::TrustedSettings, input) => {
            Some((Topic::TrustedSettings, input.to_string()))
        }
        _ => None,
    })
}
