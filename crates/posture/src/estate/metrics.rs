//! The survey in Prometheus's text format.

use super::{Severity, Survey, capacity::Capacity, triggers::State};

type Sample = (Vec<(&'static str, String)>, u64);

impl Survey {
    /// Gauges, for a textfile collector or a push gateway.
    pub fn to_metrics(&self) -> String {
        let mut text = String::new();
        let mut gauge = |name: &str, help: &str, samples: Vec<Sample>| {
            text += &format!("# HELP partywall_{name} {help}\n# TYPE partywall_{name} gauge\n");
            for (labels, value) in samples {
                let escaped = |text: &str| {
                    text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
                };
                let labels =
                    labels.iter().map(|(name, value)| format!("{name}=\"{}\"", escaped(value)));
                text += &format!("partywall_{name}{{{}}} {value}\n", itertools::join(labels, ","));
            }
        };
        let triggers = |state: State| {
            let all = self
                .services
                .iter()
                .flat_map(|service| service.triggers.iter().map(move |it| (service, it)));
            all.map(|(service, it)| {
                (
                    vec![("service", service.name.clone()), ("trigger", it.kind.to_string())],
                    (it.state == state).into(),
                )
            })
            .collect()
        };
        gauge(
            "placement_trigger",
            "1 if this is a reason to move the service",
            triggers(State::Fired),
        );
        gauge(
            "placement_trigger_unknown",
            "1 if the trigger could not be evaluated",
            triggers(State::Unknown),
        );

        let mut levels = Vec::new();
        for service in &self.services {
            let kinds = [
                ("declared", Some(&service.declared)),
                ("evidenced", service.evidenced.as_ref()),
                ("target", service.target.as_ref()),
            ];
            for (kind, vector) in kinds {
                levels.extend(vector.iter().flat_map(|it| &it.0).map(|(plane, level)| {
                    (
                        vec![
                            ("service", service.name.clone()),
                            ("plane", plane.to_string()),
                            ("kind", kind.into()),
                        ],
                        (*level).into(),
                    )
                }));
            }
        }
        gauge("posture_level", "A service's level on one plane", levels);

        type Figure = fn(&Capacity) -> Option<u64>;
        let figures: [(&str, &str, Figure); 9] = [
            ("consumers", "Services on the substrate", |it| Some(it.consumers.len() as u64)),
            ("consumer_ceiling", "Services that fit", |it| Some(it.consumer_ceiling.into())),
            ("granted_connections", "Connections that they may open", |it| {
                Some(it.connections.into())
            }),
            ("open_connections", "Connections that are open", |it| {
                Some(it.statistics.as_ref()?.connections().into())
            }),
            ("connection_ceiling", "Connections that max_connections leaves them", |it| {
                Some(it.connection_ceiling.into())
            }),
            ("memory_ceiling", "Connections that fit in memory", |it| {
                it.memory_ceiling.map(u64::from)
            }),
            ("erasure_horizon_days", "Days for which deleted data is recoverable", |it| {
                it.erasure_horizon_days.map(u64::from)
            }),
            ("wal_bytes", "WAL kept over the horizon", |it| it.wal_bytes.map(|size| size.0)),
            ("restore_seconds", "Time to restore the whole substrate", |it| it.restore_seconds),
        ];
        for (name, help, figure) in figures {
            let samples = self
                .substrates
                .iter()
                .filter_map(|it| Some((vec![("substrate", it.name.clone())], figure(it)?)));
            gauge(&format!("substrate_{name}"), help, samples.collect());
        }
        let findings = [Severity::Fails, Severity::Review].map(|severity| {
            (
                vec![("severity", severity.to_string())],
                self.findings.iter().filter(|it| it.severity == severity).count() as u64,
            )
        });
        gauge("estate_findings", "Findings of the survey", findings.into());
        text
    }
}
