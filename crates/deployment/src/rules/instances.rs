//! What each tenant and instance must meet on its own.

use std::collections::HashSet;

use partywall_tenancy::{Variant, Violation};

use crate::file::Instance;
use crate::{Deployment, Finding, Rule};

pub(super) fn check(file: &Deployment, found: &mut Vec<Finding>) {
    let tenants = &file.tenants.value;
    if tenants.is_empty() {
        found.push(file.finding(&file.tenants, Rule::NoInstance, "no tenant is declared"));
    }
    let mut seen = HashSet::new();
    for tenant in tenants {
        let name = tenant.name();
        let mut report = |rule, text| found.push(file.finding(&tenant.id, rule, text));
        if !seen.insert(name) {
            report(Rule::Duplicate, format!("the tenant `{name}` is declared twice"));
        } else if seen.len() > 1 && file.control_plane.value.variant == Variant::SelfOperated {
            let text = "a self-operated control plane has exactly one tenant";
            report(Rule::OneTenantOnly, format!("{text}; give `{name}` its own"));
        }
        if tenant.instances.is_empty() {
            report(Rule::NoInstance, format!("`{name}` has no business instance"));
        }
        let mut seen = HashSet::new();
        for instance in &tenant.instances {
            if !seen.insert(&instance.id.value) {
                let text = format!("`{name}` declares the instance `{}` twice", instance.id.value);
                found.push(file.finding(&instance.id, Rule::Duplicate, text));
            }
            hosting(file, instance, found);
        }
    }
    for plane in file.data_planes().values().filter(|plane| plane.is_air_gapped()) {
        for open in plane.instances.iter().filter(|instance| !instance.is_air_gapped()) {
            let text = format!(
                "`{}` is not air-gapped, but its data plane `{}` also runs an instance that is; \
                 give it a `data_plane` of its own",
                open.id.value, plane.name
            );
            found.push(file.finding(&open.deployment_mode, Rule::AirGapBreached, text));
        }
    }
}

fn hosting(file: &Deployment, instance: &Instance, found: &mut Vec<Finding>) {
    let (control, declaration) = (&file.control_plane.value, instance.declaration());
    let operator = &instance.data_plane_operator;
    for violation in declaration.violations(Some(control.variant)) {
        let at_endpoint =
            |component: &str, rule| file.finding(&instance.endpoints[component], rule, &violation);
        found.push(match &violation {
            Violation::AirGappedButManaged => {
                file.finding(operator, Rule::AirGappedManaged, &violation)
            }
            Violation::WrongOperator { .. } => {
                file.finding(operator, Rule::WrongOperator, &violation)
            }
            Violation::PublicEndpoint { component, .. } => {
                at_endpoint(component, Rule::AirGapBreached)
            }
            Violation::MalformedEndpoint { component }
            | Violation::PasswordInEndpoint { component } => {
                at_endpoint(component, Rule::BadEndpoint)
            }
            _ => file.finding(&instance.id, Rule::BadEndpoint, &violation),
        });
    }
    if !instance.is_air_gapped() {
        return;
    }
    if let Some(url) = &control.url
        && !declaration.is_inside(&url.value.address)
    {
        let text = format!(
            "the air-gapped instance `{}` cannot use a control plane at the public host `{}`; \
             if it is inside the air gap, list it in `allowed_hosts`",
            instance.id.value,
            url.value.address.host()
        );
        found.push(file.finding(url, Rule::AirGapBreached, text));
    }
    for everything in instance.allow_to.iter().filter(|it| it.value.0.prefix_len() == 0) {
        let text = format!("{} matches every address, which leaves no air gap", everything.value.0);
        found.push(file.finding(everything, Rule::AirGapBreached, text));
    }
}
