//! The audit index: denials, writes, steps and cross-tenant reads. The application role can only add to it.

use axum::Json;
use axum::body::Bytes;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use partywall_store::{Param, Transaction};
use partywall_tenancy::limits::{NAME_BYTES, TEXT_BYTES};
use partywall_tenancy::{InstanceId, Payload, TenantId, Verdict};
use serde::Deserialize;
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use uuid::Uuid;

use crate::gate::{Action, Caller, account};
use crate::http::page::{Order, Page, Paging, ordered};
use crate::plane::Plane;
use crate::record::{Time, json, record};
use crate::{Error, Query, Result};

/// What is about to be recorded: one record for each resource.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) business_instance_id: Option<InstanceId>,
    pub(crate) actor: String,
    pub(crate) action: &'static str,
    pub(crate) resources: Vec<String>,
    pub(crate) decision: Verdict,
    pub(crate) reason: String,
    pub(crate) request_id: Option<Uuid>,
    pub(crate) detail: Option<Value>,
}

impl Entry {
    pub(crate) fn new(actor: &str, action: &'static str, resource: &str) -> Self {
        Self {
            business_instance_id: None,
            actor: actor.to_owned(),
            action,
            resources: vec![resource.to_owned()],
            decision: Verdict::Allow,
            reason: String::new(),
            request_id: None,
            detail: None,
        }
    }

    /// Writes and commits in one round trip, since the tenant's other writers wait for the counter meanwhile.
    pub(crate) async fn commit(&self, transaction: Transaction) -> Result<()> {
        let values = self.values();
        transaction
            .commit_with(INSERT, &values.iter().map(|it| &**it as _).collect::<Vec<_>>())
            .await?;
        Ok(())
    }

    pub(crate) async fn write(&self, transaction: &mut Transaction) -> Result<()> {
        let values = self.values();
        transaction.query(INSERT, &values.iter().map(|it| &**it as _).collect::<Vec<_>>()).await?;
        Ok(())
    }

    fn values(&self) -> [Box<dyn Param + Send + '_>; 8] {
        // A denial may quote what was asked for, and must be storable whatever that was.
        let storable =
            |text: &str, most| text[..text.floor_char_boundary(most)].replace('\0', "\u{fffd}");
        [
            Box::new(self.resources.iter().map(|it| storable(it, NAME_BYTES)).collect::<Vec<_>>()),
            Box::new(self.business_instance_id.as_ref().map(InstanceId::as_str)),
            Box::new(self.actor.as_str()),
            Box::new(self.action),
            Box::new(<&str>::from(self.decision)),
            Box::new(storable(&self.reason, TEXT_BYTES)),
            Box::new(self.request_id),
            Box::new(self.detail.as_ref().map(Value::to_string)),
        ]
    }
}

const INSERT: &str = "
    WITH counter AS (
        INSERT INTO tenancy.counters AS c (tenant_id, stream, value) VALUES ($1, 'audit', cardinality($2))
        ON CONFLICT (tenant_id, stream) DO UPDATE SET value = c.value + excluded.value
        RETURNING value - cardinality($2) AS before
    )
    INSERT INTO audit.records
        (tenant_id, sequence, resource, business_instance_id, actor, action, decision, reason, request_id, detail)
    SELECT $1, before + n, resource, $3, $4, $5, $6, $7, $8, $9::json
    FROM counter, unnest($2) WITH ORDINALITY AS r(resource, n)";

record! {
    AuditRecord {
        tenant_id: TenantId,
        /// Counts the tenant's records from 1, without gaps.
        sequence: i64,
        time: Time,
        business_instance_id: Option<InstanceId>,
        actor: String,
        action: String,
        resource: String,
        /// `allow`, `deny` or `awaiting_approval`.
        decision: String,
        reason: String,
        request_id: Option<Uuid>,
        detail: Option<Payload>,
    }
}

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Search {
    pub(crate) actor: Option<String>,
    pub(crate) action: Option<String>,
    pub(crate) resource: Option<String>,
    pub(crate) decision: Option<Verdict>,
    /// Only records at or after this time.
    #[param(value_type = Option<String>, format = DateTime)]
    pub(crate) since: Option<Time>,
    /// Only records before this time.
    #[param(value_type = Option<String>, format = DateTime)]
    pub(crate) until: Option<Time>,
    pub(crate) order: Option<Order>,
}

pub(crate) async fn search(
    caller: &Caller,
    search: &Search,
    paging: &Paging,
) -> Result<Page<AuditRecord>> {
    let order = search.order.unwrap_or_default();
    let sql = ordered!(
        order,
        "SELECT * FROM audit.records
         WHERE tenant_id = $1 AND ($4 IS NULL OR actor = $4) AND ($5 IS NULL OR action = $5)
           AND ($6 IS NULL OR resource = $6) AND ($7 IS NULL OR decision = $7)
           AND ($8 IS NULL OR time >= $8) AND ($9 IS NULL OR time < $9)",
        "sequence"
    );
    let after = paging.after_or(if order == Order::Asc { 0 } else { i64::MAX })?;
    let (since, until) = (search.since.map(|time| time.0), search.until.map(|time| time.0));
    let decision = search.decision.map(<&str>::from);
    let params: [&dyn Param; _] = [
        &after,
        &paging.fetch()?,
        &search.actor,
        &search.action,
        &search.resource,
        &decision,
        &since,
        &until,
    ];
    paging.page(
        &caller.read_page(Action::AuditRead, "", sql, &params).await?,
        |record: &AuditRecord| record.sequence,
    )
}

#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Format {
    #[default]
    Jsonl,
    Csv,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Export {
    #[param(inline)]
    format: Option<Format>,
}

const CSV_HEADER: &str = "tenant_id,sequence,time,business_instance_id,actor,action,resource,decision,reason,request_id,detail\n";

fn render(format: Format, records: &[AuditRecord]) -> Result<Vec<u8>> {
    if let Format::Jsonl = format {
        return Ok(records
            .iter()
            .map(|it| Ok(json(it)? + "\n"))
            .collect::<Result<String>>()?
            .into_bytes());
    }
    let mut sheet = csv::Writer::from_writer(Vec::new());
    for it in records {
        let (actor, resource, reason) =
            (as_text(&it.actor), as_text(&it.resource), as_text(&it.reason));
        let (instance, detail) =
            (&it.business_instance_id, it.detail.as_ref().map(Payload::as_str));
        let (tenant, action, decision) = (&it.tenant_id, &it.action, &it.decision);
        let row = (
            tenant,
            it.sequence,
            it.time,
            instance,
            actor,
            action,
            resource,
            decision,
            reason,
            it.request_id,
            detail,
        );
        sheet.serialize(row).map_err(Error::internal)?;
    }
    sheet.into_inner().map_err(Error::internal)
}

/// Each page counts against the tenant's share only until it has been sent.
async fn export_page(
    caller: &Caller,
    filter: &Search,
    format: Format,
    after: Option<String>,
) -> Result<(Bytes, Option<String>)> {
    let page = async {
        let page = search(caller, filter, &Paging { limit: Some(1000), after }).await?;
        Ok::<_, Error>((render(format, &page.items)?, page.next))
    };
    let (page, held) = account::run(Some(caller.clone()), page).await;
    page.map(|(text, next)| (held.by(text.into()), next))
}

/// Keeps a spreadsheet from running a cell as a formula.
pub fn as_text(cell: &str) -> String {
    if cell.trim_start().starts_with(['=', '+', '-', '@']) {
        format!("'{cell}")
    } else {
        cell.to_owned()
    }
}

pub(crate) fn routes() -> OpenApiRouter<Plane> {
    OpenApiRouter::new().routes(routes!(get_audit)).routes(routes!(get_export))
}

/// Search the audit index
#[utoipa::path(get, path = "/v1/audit", tag = "audit", params(Search, Paging),
    responses((status = OK, body = Page<AuditRecord>)))]
async fn get_audit(
    caller: Caller,
    filter: Query<Search>,
    paging: Query<Paging>,
) -> Result<Json<Page<AuditRecord>>> {
    search(&caller, &filter.0, &paging.0).await.map(Json)
}

/// Export every matching record
///
/// An export that fails part of the way ends in a broken connection, never in a short file.
#[utoipa::path(get, path = "/v1/audit/export", tag = "audit", params(Search, Export),
    responses((status = OK, content((String = "application/jsonl"), (String = "text/csv")))))]
pub(crate) async fn get_export(
    caller: Caller,
    Query(filter): Query<Search>,
    Query(export): Query<Export>,
) -> Result<Response> {
    let format = export.format.unwrap_or_default();
    let (content_type, header) = match format {
        Format::Jsonl => ("application/jsonl", ""),
        Format::Csv => ("text/csv; charset=utf-8", CSV_HEADER),
    };
    let (first, next) = export_page(&caller, &filter, format, None).await?;
    let rest =
        stream::try_unfold((caller, filter, next), move |(caller, filter, after)| async move {
            if after.is_none() {
                return Ok::<_, Error>(None);
            }
            let (page, next) = export_page(&caller, &filter, format, after).await?;
            Ok(Some((page, (caller, filter, next))))
        });
    let start = stream::iter([Ok(Bytes::from(header)), Ok(first)]);
    let body = axum::body::Body::from_stream(start.chain(rest));
    Ok(([(CONTENT_TYPE, content_type)], body).into_response())
}
