//! Events as they were stored.

use partywall_store::Param;
use partywall_tenancy::{InstanceId, Payload, TenantId};
use serde::Deserialize;
use utoipa::IntoParams;
use uuid::Uuid;

use crate::Result;
use crate::gate::{Action, Caller};
use crate::http::page::{Order, Page, Paging, ordered};
use crate::record::{Time, record};

record! {
    /// An envelope as it was stored.
    Event {
        event_id: Uuid,
        tenant_id: TenantId,
        business_instance_id: Option<InstanceId>,
        correlation_id: String,
        #[serde(rename = "type")]
        event_type: String,
        source: String,
        time: Time,
        data: Payload,
        /// Rises in the order accepted. It may skip numbers.
        sequence: i64,
        received_at: Time,
        /// The graph that its `task_id` or `correlation_id` named.
        graph_id: Option<Uuid>,
        traceparent: Option<String>,
    }
}

/// Those of an [`Event`].
macro_rules! columns {
    () => {
        "event_id, tenant_id, business_instance_id, correlation_id, type AS event_type, source, time,
         sequence, received_at, data, graph_id, traceparent"
    };
}
pub(crate) use columns;

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct EventFilter {
    /// Only the events of this flow.
    pub(crate) correlation_id: Option<String>,
    /// Only those of this graph.
    pub(crate) graph_id: Option<Uuid>,
    /// Only those of this type.
    #[serde(rename = "type")]
    pub(crate) event_type: Option<String>,
    pub(crate) order: Option<Order>,
}

/// `$indexed` repeats the one filter that leads to an index.
macro_rules! select {
    ($order:expr, $indexed:literal) => {
        ordered!(
            $order,
            concat!(
                "SELECT ",
                columns!(),
                " FROM runtime.events WHERE tenant_id = $1 ",
                $indexed,
                " AND (correlation_id <> $4 OR type <> $6) IS NOT TRUE"
            ),
            "sequence"
        )
    };
}

pub(crate) async fn list(
    caller: &Caller,
    filter: &EventFilter,
    paging: &Paging,
) -> Result<Page<Event>> {
    let order = filter.order.unwrap_or_default();
    let sql = match (filter.graph_id, &filter.correlation_id) {
        (Some(_), _) => select!(order, "AND graph_id = $5"),
        (None, Some(_)) => select!(order, "AND correlation_id = $4"),
        (None, None) => select!(order, ""),
    };
    let params: [&dyn Param; _] = [
        &paging.after_or(if order == Order::Asc { 0 } else { i64::MAX })?,
        &paging.fetch()?,
        &filter.correlation_id,
        &filter.graph_id,
        &filter.event_type,
    ];
    let rows = caller.read_page(Action::EventRead, "", sql, &params).await?;
    paging.page(&rows, |event: &Event| event.sequence)
}
