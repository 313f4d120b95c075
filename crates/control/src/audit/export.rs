//! Exports. Each line is a record. A whole trail in JSON Lines also has what it takes to verify it.

use axum::body::Bytes;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use itertools::Itertools;
use partywall_audit::{Checkpoint, Hash};
use partywall_tenancy::Payload;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::tree::{self, Tiles};
use super::{AuditRecord, Search, search};
use crate::gate::{Action, Caller, account};
use crate::http::page::{Page, Paging};
use crate::record::{Record, json};
use crate::{Error, Query, Result};

#[derive(Clone, Copy, Default, PartialEq, Deserialize, ToSchema)]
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

const CSV_HEADER: &str = "tenant_id,sequence,time,business_instance_id,actor,action,resource,decision,reason,request_id,detail,\
    actor_name,graph_id,step_action,agent,input\n";

#[derive(Serialize)]
struct Line {
    #[serde(flatten)]
    record: AuditRecord,
    hash: Hash,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    absent: Vec<Hash>,
    #[serde(skip_serializing_if = "Option::is_none")]
    checkpoint: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    keys: Option<Value>,
}

struct Exporter {
    caller: Caller,
    filter: Search,
    format: Format,
    /// The last record that has been read.
    after: u64,
    /// For a whole trail, the head that it ends with.
    head: Option<Checkpoint>,
    /// Records have been found gone since that head, and so the record of their removal may be later than it.
    is_head_stale: bool,
    /// Held back, since the last line carries the checkpoint.
    last: Option<Line>,
    has_ended: bool,
}

impl Exporter {
    /// Each page counts against the tenant's share only until it has been sent.
    async fn next(mut self) -> Result<(Bytes, Self)> {
        let (text, held) = account::run(Some(self.caller.clone()), self.page()).await;
        Ok((held.by(text?.into()), self))
    }

    async fn page(&mut self) -> Result<Vec<u8>> {
        let paging = Paging {
            limit: Some(1000),
            after: Some(self.after.to_string()).filter(|_| self.after > 0),
        };
        let page = search(&self.caller, &self.filter, &paging).await?;
        if let Some(head) = self.head.clone() {
            return Ok(self
                .with_hashes(page, &head)
                .await?
                .iter()
                .map(as_line)
                .collect::<Result<String>>()?
                .into_bytes());
        }
        self.has_ended = page.next.is_none();
        self.after = page.items.last().map_or(0, |it| it.sequence.unsigned_abs());
        match self.format {
            Format::Jsonl => {
                Ok(page.items.iter().map(as_line).collect::<Result<String>>()?.into_bytes())
            }
            Format::Csv => as_sheet(&page.items),
        }
    }

    async fn with_hashes(
        &mut self,
        page: Page<AuditRecord>,
        head: &Checkpoint,
    ) -> Result<Vec<Line>> {
        let number = |record: &AuditRecord| record.sequence.unsigned_abs();
        let is_last =
            page.next.is_none() || page.items.last().is_some_and(|it| number(it) >= head.size);
        let records = page.items.into_iter().take_while(|it| number(it) <= head.size).collect_vec();
        let spans = [self.after].into_iter().chain(records.iter().map(number)).tuple_windows();
        let wanted = spans.flat_map(|(before, own)| [before..own - 1, own - 1..own]).collect_vec();
        let mut work = self.caller.begin(Action::AuditRead, "").await?;
        let tiles = Tiles::covering(&mut work, wanted).await?;
        work.commit_unrecorded().await?;

        let mut lines = Vec::from_iter(self.last.take());
        for record in records {
            let own = number(&record);
            let absent = tiles.hashes(std::mem::replace(&mut self.after, own)..own - 1);
            self.is_head_stale |= !absent.is_empty();
            lines.push(Line {
                record,
                hash: tiles.root(own - 1..own),
                absent,
                checkpoint: None,
                keys: None,
            });
        }
        if is_last && (std::mem::take(&mut self.is_head_stale) || self.after < head.size) {
            let newer = tree::grow(&self.caller, Action::AuditRead, u64::MAX).await?;
            self.has_ended = newer.size <= head.size;
            self.head = Some(newer);
        } else {
            self.has_ended = is_last;
        }
        match lines.last_mut().filter(|_| self.has_ended) {
            Some(last) => {
                let keys = self.caller.plane().keys.current();
                (last.checkpoint, last.keys) =
                    (Some(tree::sign(&keys, head)?), Some(keys.jwks().clone()));
            }
            None => self.last = lines.pop(),
        }
        if self.has_ended {
            lines.extend(self.stray().await?);
        }
        Ok(lines)
    }

    /// A row with a number that was never given out is no leaf. Searches show it, so it must fail the verification.
    async fn stray(&self) -> Result<Option<Line>> {
        const SQL: &str = "
            (SELECT * FROM audit.records WHERE tenant_id = $1 AND sequence < 1 ORDER BY sequence LIMIT 1) UNION ALL
            (SELECT * FROM audit.records WHERE tenant_id = $1
               AND sequence > (SELECT coalesce(max(value), 0) FROM tenancy.counters WHERE tenant_id = $1 AND stream = 'audit')
             ORDER BY sequence LIMIT 1)";
        let record =
            AuditRecord::all(&self.caller.read(Action::AuditRead, "", SQL, &[]).await?)?.pop();
        Ok(record.map(|record| Line {
            record,
            hash: Hash::default(),
            absent: Vec::new(),
            checkpoint: None,
            keys: None,
        }))
    }
}

fn as_line(value: &impl Serialize) -> Result<String> {
    Ok(json(value)? + "\n")
}

fn as_sheet(records: &[AuditRecord]) -> Result<Vec<u8>> {
    let mut sheet = csv::Writer::from_writer(Vec::new());
    for it in records {
        let text = |cell: &Option<String>| cell.as_deref().map(as_text);
        let first = (
            &it.tenant_id,
            it.sequence,
            it.time,
            &it.business_instance_id,
            as_text(&it.actor),
            &it.action,
        );
        let second = (
            as_text(&it.resource),
            it.decision,
            as_text(&it.reason),
            it.request_id,
            it.detail.as_ref().map(Payload::as_str),
        );
        let input = it.input.as_ref().map(|input| as_text(input.as_str()));
        let third =
            (text(&it.actor_name), it.graph_id, text(&it.step_action), text(&it.agent), input);
        sheet.serialize((first, second, third)).map_err(Error::internal)?;
    }
    sheet.into_inner().map_err(Error::internal)
}

/// Keeps a spreadsheet from running a cell as a formula.
pub fn as_text(cell: &str) -> String {
    if cell.trim_start().starts_with(['=', '+', '-', '@']) {
        format!("'{cell}")
    } else {
        cell.to_owned()
    }
}

/// Export every matching record
///
/// With no filter, JSON Lines also carry the hashes and the checkpoint that `partywall audit verify` needs.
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
    let sees_all = caller
        .standing_for(Action::AuditRead)
        .await?
        .principal
        .scope()
        .business_instance_id
        .is_none();
    let head = match format == Format::Jsonl && filter.is_whole() && sees_all {
        true => Some(tree::grow(&caller, Action::AuditRead, u64::MAX).await?),
        false => None,
    };
    let exporter = Exporter {
        caller,
        filter,
        format,
        after: 0,
        head,
        is_head_stale: false,
        last: None,
        has_ended: false,
    };
    let (first, exporter) = exporter.next().await?;
    let rest = stream::try_unfold(exporter, |exporter| async move {
        if exporter.has_ended { Ok(None) } else { exporter.next().await.map(Some) }
    });
    let start = stream::iter([Ok(Bytes::from(header)), Ok(first)]);
    let body = axum::body::Body::from_stream(start.chain(rest));
    Ok(([(CONTENT_TYPE, content_type)], body).into_response())
}
