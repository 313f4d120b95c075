//! The outputs of the tasks that a task needs.

use partywall_store::Param;
use partywall_tenancy::Payload;
use uuid::Uuid;

use super::read::page_in_graph;
use crate::Result;
use crate::gate::Caller;
use crate::http::page::{Order, Page, Paging, paged};
use crate::record::record;

/// About what a task with this output adds to the `results` of each that needs it.
macro_rules! result_bytes {
    ($output:literal) => {
        concat!("(octet_length(key) + coalesce(octet_length(", $output, "::text), 4) + 4)::bigint")
    };
}
pub(crate) use result_bytes;

record! {
    TaskResult {
        task_id: Uuid,
        key: String,
        output: Option<Payload>,
    }
}

/// Of those that have succeeded so far.
pub(crate) async fn results(
    caller: &Caller,
    task: Uuid,
    paging: &Paging,
) -> Result<Page<TaskResult>> {
    const SQL: &str = paged!(
        "SELECT needed.* FROM (SELECT needed_id FROM runtime.task_edges
                               WHERE tenant_id = $1 AND dependent_id = $2 AND needed_id > $3 ORDER BY needed_id) e,
         LATERAL (SELECT id AS task_id, key, output FROM runtime.tasks
                  WHERE tenant_id = $1 AND id = needed_id AND state = 'succeeded' OFFSET 0) needed
         ORDER BY needed_id LIMIT $4"
    );
    let params: [&dyn Param; _] = [&task, &paging.after_id(Order::Asc)?, &paging.fetch()?];
    paging.page(&page_in_graph(caller, task, SQL, &params).await?, |it: &TaskResult| it.task_id)
}
