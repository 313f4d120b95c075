//! I2, I3, A2 to A4 and E2, against a service that is built unlike ours.

use super::{Desk, SHOP, Shop, declaration};
use crate::support::{free_port, text};

const WRITES: &[&str] = &["--allow-writes"];

#[tokio::test]
async fn a_sound_service_holds_and_no_token_reaches_the_output() {
    let (shop, desk) = (Shop::start(&[]).await, Desk::declaring("I3 A3 E0 P0 R0", SHOP));
    let verdict = desk.guard(&shop.args(&["--allow-writes", "--record", "record.json"])).holds();
    let objects = verdict.evidence("E", "cross-tenant");
    assert_eq!(objects["outcome"], "passed", "{objects:#}");
    assert!(text(&objects["summary"]).ends_with("6 of 7 read operations"), "{objects:#}");
    let said =
        Desk::declaring("I0 A0 E2 P0 R0", SHOP).run(&["posture", "guard"], &shop.args(&[])).stdout;
    assert!(said.contains("is recognisably A's: GET /export"), "{said}");
    let written = verdict.0.to_string() + &desk.read("record.json");
    assert!(["a", "b"].iter().all(|who| !written.contains(&text(&shop.contact[who]))));
}

#[tokio::test]
async fn each_broken_guarantee_of_identity_and_authorization_lowers_its_plane() {
    let desk = Desk::declaring("I3 A3 E0 P0 R0", SHOP);
    for (fault, level, probe, why) in [
        ("malformed", "I1", "malformed-tenant", "200 to a signed token"),
        ("unverified", "I1", "forged-tenant", "B's token edited to name A"),
        ("header", "I1", "forged-tenant", "in the header x-org-id"),
        ("cached", "I2", "live-requery", "POST /keys still answers 200"),
        ("open", "A1", "unbound-request", "GET /notes answers 200 without a token"),
        ("blurt", "A1", "unbound-request", "GET /notes puts A's data in its refusal"),
        ("blurt", "I1", "forged-tenant", "GET /notes puts A's data in its refusal"),
        ("deaf", "A2", "endpoint-denial", "GET /export still answers 200"),
    ] {
        let shop = Shop::start(&[fault]).await;
        desk.guard(&shop.args(WRITES)).falls_to(level, probe, why);
    }
}

#[tokio::test]
async fn each_planted_object_leak_is_found() {
    let desk = Desk::declaring("I0 A0 E2 P0 R0", SHOP);
    for (fault, why) in [
        ("object", "GET /invoices/{invoiceNo} gives tenant B"),
        ("list", "GET /invoices gives tenant B"),
        ("refusal", "gives tenant B A's data in its 403"),
        ("patch denied", "PATCH /invoices/{invoiceNo} lets tenant B change"),
        ("nested", "at /orgs/globex/receipts/r-71"),
        ("patch", "PATCH /invoices/{invoiceNo} lets tenant B change"),
        ("delete", "DELETE /invoices/{invoiceNo} lets tenant B change"),
    ] {
        let shop = Shop::start(&fault.split(' ').collect::<Vec<_>>()).await;
        desk.guard(&shop.args(WRITES)).falls_to("E0", "cross-tenant", why);
    }
}

#[tokio::test]
async fn a_list_that_both_tenants_see_must_be_declared_shared() {
    let desk = Desk::declaring("I0 A0 E2 P0 R0", &SHOP.replace("[/currencies]", "[]"));
    let shop = Shop::start(&[]).await;
    desk.guard(&shop.args(&[])).falls_to("E0", "cross-tenant", "GET /currencies");
}

#[tokio::test]
async fn nothing_but_get_is_sent_unless_writes_are_allowed() {
    let (shop, desk) = (Shop::start(&[]).await, Desk::declaring("I3 A3 E0 P0 R0", SHOP));
    desk.guard(&shop.args(&[])).falls_to("I2", "live-requery", "give --allow-writes");
    let log = shop.process.stdout();
    assert!(
        log.lines().count() > 20 && log.lines().skip(1).all(|it| it.starts_with("GET /")),
        "{log}"
    );
}

#[tokio::test]
async fn a_second_decision_point_must_be_asked_in_authzen_and_obeyed() {
    let (first, desk) = (Shop::start(&[]).await, Desk::new());
    desk.write("tenancy.yaml", &declaration("I0 A4 E0 P0 R0", SHOP));
    let guard = async |faults: &[&str], is_pointed: bool| {
        let address = format!("127.0.0.1:{}", free_port());
        let pdp = if is_pointed { format!("http://{address}") } else { "-".into() };
        let second = Shop::asking(&pdp, faults).await;
        let url = text(&second.contact["url"]);
        desk.guard(&first.args(&["--allow-writes", "--pdp-listen", &address, "--second-url", &url]))
    };
    guard(&[], true).await.holds();
    guard(&["bespoke"], true).await.falls_to(
        "A3",
        "second-decision-point",
        "no string at /action/name",
    );
    guard(&["deaf"], true).await.falls_to(
        "A3",
        "second-decision-point",
        "200 when the decision point denies",
    );
    guard(&[], false).await.falls_to("A3", "second-decision-point", "did not ask");
}

#[tokio::test]
async fn a_token_that_does_not_work_is_no_evidence_of_refusal() {
    let (mut shop, desk) = (Shop::start(&[]).await, Desk::declaring("I2 A2 E0 P0 R0", SHOP));
    shop.contact["b"] = (text(&shop.contact["b"]) + "x").into();
    let finished = desk.run(&["posture", "guard"], &shop.args(&[]));
    assert_eq!(finished.status, 2);
    assert!(finished.stderr.contains("returned no data for tenant B"), "{finished:#?}");
}
