//! Minimum levels for plan tiers, data classes and groupings, and what may be said to customers.

use std::sync::LazyLock;

use regex::RegexSet;

use super::{
    About, Finding, Service,
    capacity::Capacity,
    file::{Claim, Promise, Requirement, Rules},
};
use crate::{
    Posture,
    ladder::{Levels, Plane},
};

/// English wording that amounts to a promise, whether or not it is marked as one.
const WORDING: [(Promise, &str); 4] = [
    (
        Promise::Isolation,
        r"(?i)isolat|dedicated|segregat|private (instance|database|cluster)|single[- ]tenant",
    ),
    (
        Promise::Unreachable,
        r"(?i)(cannot|can ?not|can['’]t|never|unable to|impossible)\b.*\b(reach|access|read|see)|\b(no (other|one)|nobody)\b.*\bcan\b|unreachable|inaccessible",
    ),
    (
        Promise::Gone,
        r"(?i)\bgone\b|\berased\b|unrecoverabl|irrecoverabl|irreversibl|permanently|for ?ever|for good",
    ),
    (
        Promise::Availability,
        r"(?i)uptime|availability|highly available|failover|\bSLA\b|99(\.\d+)? ?%",
    ),
];

impl Claim {
    fn promises(&self, promise: Promise) -> bool {
        static WORDS: LazyLock<RegexSet> = LazyLock::new(|| {
            RegexSet::new(WORDING.map(|(_, words)| words)).expect("the patterns are valid")
        });
        self.promises == Some(promise)
            || WORDS.matches(&self.text).iter().any(|at| WORDING[at].0 == promise)
    }
}

impl Rules {
    fn kinds(&self) -> [(&'static str, &std::collections::BTreeMap<String, Requirement>); 3] {
        [("tier", &self.tiers), ("data class", &self.data_classes), ("grouping", &self.groupings)]
    }

    /// Each claim must rest on a minimum level.
    pub(super) fn check_claims(&self, findings: &mut Vec<Finding>) {
        for (kind, requirements) in self.kinds() {
            for (name, Requirement { minimum, instances, claims }) in requirements {
                let subject = format!("{kind} {name}");
                let mut about = About(&subject, findings);
                for claim in claims {
                    if claim.plane.is_none()
                        && !WORDING.iter().any(|(promise, _)| claim.promises(*promise))
                    {
                        let text = &claim.text;
                        about.review("no-plane", format!("\"{text}\" is not tied to a level: give its `plane`, or what it `promises`"));
                    }
                    let mut fails =
                        |rule, why: &str| about.fails(rule, format!("\"{}\" {why}", claim.text));
                    if claim.promises(Promise::Unreachable) && minimum[Plane::E] < 4 {
                        fails(
                            "hard-claim",
                            "says that other tenants cannot reach the data, which needs a minimum of E4",
                        );
                    }
                    if claim.promises(Promise::Gone)
                        && minimum[Plane::R] < 4
                        && claim.horizon_days.is_none()
                    {
                        fails(
                            "hard-claim",
                            "says that deleted data is gone, which needs a minimum of R4, or `horizon_days` disclosed beside it",
                        );
                    }
                    if claim.promises(Promise::Availability) && instances.unwrap_or(1) < 2 {
                        fails(
                            "availability",
                            "promises availability, which needs a floor of two `instances`",
                        );
                    }
                    match claim.plane {
                        None if claim.promises(Promise::Isolation) => {
                            fails("no-plane", "claims isolation and names no `plane`")
                        }
                        Some(plane) if minimum[plane] == 0 => fails(
                            "no-plane",
                            &format!("depends on {plane}, but sets no minimum level for it"),
                        ),
                        _ => {}
                    }
                }
            }
        }
    }

    /// Holds a service to the minimums of what it serves, and gives any that a move would meet.
    pub(super) fn check_service(
        &self,
        service: &Service,
        posture: Option<&Posture>,
        substrates: &[&Capacity],
        about: &mut About,
    ) -> Option<String> {
        let declaration = &service.declaration;
        let serves = declaration.tenancy.serves.clone().unwrap_or_default();
        let placements = service.placements();
        let mut shortfall = None;
        for ((kind, known), served) in
            self.kinds().into_iter().zip([&serves.tiers, &serves.data_classes, &serves.groupings])
        {
            let exceptions = &declaration.tenancy.placement_exceptions;
            let of_exceptions = exceptions.iter().enumerate().filter(|_| kind == "tier");
            let of_exceptions =
                of_exceptions.filter_map(|(at, it)| Some((it.tier.as_ref()?, Some(at))));
            for (name, exception) in served.iter().map(|name| (name, None)).chain(of_exceptions) {
                let Some(requirement) = known.get(&name.0) else {
                    about.fails(
                        "minimum-level",
                        format!("it serves the {kind} {name}, which this estate does not define"),
                    );
                    continue;
                };
                let held = held(service, posture, exception);
                for (plane, needed) in
                    requirement.minimum.0.iter().filter(|(plane, needed)| held[**plane] < **needed)
                {
                    let message = format!(
                        "the {kind} {name} needs {plane}{needed}, and it holds {plane}{}",
                        held[*plane]
                    );
                    shortfall = shortfall.or((*plane == Plane::P).then(|| message.clone()));
                    about.fails("minimum-level", message);
                }
                let carries = |capacity: &&&Capacity| {
                    let mut there = placements
                        .iter()
                        .filter(|it| it.substrate.as_ref() == Some(&capacity.name));
                    exception.is_none_or(|at| there.any(|it| exceptions[at].covers(&it.tenant)))
                };
                for capacity in substrates.iter().filter(carries) {
                    let (on, has) = (&capacity.name, capacity.instances);
                    if let Some(floor) = requirement.instances.filter(|floor| has < *floor) {
                        about.fails(
                            "availability",
                            format!(
                                "the {kind} {name} needs {floor} instances, and {on} has {has}"
                            ),
                        );
                    }
                    let disclosed =
                        requirement.claims.iter().filter_map(|claim| claim.horizon_days).min();
                    if let Some(days) = disclosed.filter(|days| capacity.outlasts(*days)) {
                        about.fails("hard-claim", format!("the {kind} {name} discloses a horizon of {days} days, but on {on} it is {}", capacity.horizon()));
                    }
                }
            }
        }
        shortfall
    }
}

/// What is both declared and evidenced, or only declared where there is no record. `exception` is
/// the number of the placement exception whose tenants are meant.
fn held(service: &Service, posture: Option<&Posture>, exception: Option<usize>) -> Levels {
    let tenancy = &service.declaration.tenancy;
    let mut levels =
        posture.map_or_else(|| tenancy.current.0.clone(), |it| it.levels(|it| it.held()));
    match (exception, posture) {
        (Some(at), Some(posture)) => levels
            .0
            .extend(posture.exceptions[at].planes.iter().map(|(plane, it)| (*plane, it.held()))),
        (Some(at), None) => levels.0.extend(tenancy.placement_exceptions[at].levels().0),
        (None, _) => {}
    }
    levels
}
