//! SQL for the tasks that a claim may take, in the order in which it takes them.

/// The condition that a task can be claimed now.
macro_rules! is_ready {
    () => {
        "state = 'ready' AND NOT blocked AND due_at <= now()"
    };
}
pub(super) use is_ready;

/// Of any action. The condition on `priority` is always true, and lets the planner use `tasks_to_claim`.
macro_rules! of_any_action {
    ($columns:expr, $condition:expr) => {
        concat!(
            "SELECT ",
            $columns,
            " FROM runtime.tasks WHERE tenant_id = $1 AND priority <= 2147483647 AND ",
            $crate::dispatch::queue::is_ready!(),
            " AND ",
            $condition,
            " ORDER BY priority DESC, due_at"
        )
    };
}
pub(super) use of_any_action;

/// The first `$each` of each of the actions `$2`. `$columns` must include `priority` and `due_at`.
macro_rules! of_named_actions {
    ($columns:expr, $condition:expr, $each:literal) => {
        concat!(
            "SELECT t.* FROM unnest((SELECT $2)) wanted, LATERAL (SELECT ",
            $columns,
            " FROM runtime.tasks WHERE tenant_id = $1 AND action = wanted AND ",
            $crate::dispatch::queue::is_ready!(),
            " AND ",
            $condition,
            " ORDER BY priority DESC, due_at LIMIT ",
            $each,
            ") t ORDER BY priority DESC, due_at"
        )
    };
}
pub(super) use of_named_actions;
