//! The placement triggers as gauges, for alerts.

use std::time::Duration;

use partywall_control::{Gauge, Operator};
use partywall_posture::estate::triggers::State;

use crate::triggers::{Group, evaluate};

/// The other metrics matter most while the database does not answer, so they do not wait long for it.
const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) async fn gauges(operator: &Operator) -> Vec<Gauge> {
    let groups = tokio::time::timeout(PATIENCE, evaluate(operator)).await.ok().and_then(Result::ok);
    let (evaluated, groups) = (groups.is_some(), groups.unwrap_or_default());
    let labels = |group: &Group| {
        vec![
            ("plan", group.plan.clone()),
            ("residency", group.residency.clone().unwrap_or_default()),
        ]
    };
    let in_state = |state: State| {
        let all = groups.iter().flat_map(|group| group.triggers.iter().map(move |it| (group, it)));
        all.map(|(group, it)| {
            let trigger = vec![("trigger", it.kind.to_string())];
            ([labels(group), trigger].concat(), (it.state == state).into())
        })
        .collect()
    };
    vec![
        Gauge {
            name: "placement_evaluated",
            help: "1 if the database answered, so that the placement gauges are complete",
            samples: vec![(Vec::new(), evaluated.into())],
        },
        Gauge {
            name: "placement_trigger",
            help: "1 if this is a reason to move these tenants",
            samples: in_state(State::Fired),
        },
        Gauge {
            name: "placement_trigger_unknown",
            help: "1 if the trigger could not be evaluated",
            samples: in_state(State::Unknown),
        },
        Gauge {
            name: "placement_tenants",
            help: "Tenants with this plan and residency",
            samples: groups.iter().map(|group| (labels(group), group.tenants)).collect(),
        },
    ]
}
