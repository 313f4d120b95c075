//! The states of tenants and of their work. Each is one word, the same in SQL and in JSON.

use partywall_tenancy::TaskOutcome;
use tokio_postgres::types::{FromSql, Type};

use crate::record::Column;

macro_rules! states {
    ($($(#[$meta:meta])* $visibility:vis enum $name:ident { $($variants:tt)* })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
        #[derive(strum::AsRefStr, strum::Display, strum::EnumIter, strum::EnumString, strum::IntoStaticStr)]
        #[serde(rename_all = "snake_case")]
        #[strum(serialize_all = "snake_case")]
        $visibility enum $name { $($variants)* }

        impl FromSql<'_> for $name {
            fn from_sql(sql: &Type, raw: &[u8]) -> Result<Self, Box<dyn std::error::Error + Sync + Send>> {
                Ok(<&str>::from_sql(sql, raw)?.parse()?)
            }

            fn accepts(sql: &Type) -> bool {
                <&str>::accepts(sql)
            }
        }

        impl Column for $name {
            type Sql<'a> = Self;

            fn from_sql(value: Self) -> crate::Result<Self> {
                Ok(value)
            }
        }
    )*};
}

states! {
    pub enum TenantState {
        Active,
        Suspended,
    }

    /// Where a tenant is, as one cell knows it.
    pub enum TenantPresence {
        Here,
        Arriving,
        Moved,
        Closing,
        Deleted,
    }

    /// How far a move between cells has got.
    pub enum MovePhase {
        Copying,
        Switched,
        Done,
        Abandoned,
    }

    /// A graph is `pending` while no task is running or has finished.
    pub(crate) enum GraphState {
        Pending,
        Running,
        Succeeded,
        Failed,
        Cancelled,
    }

    /// A task is `parked` while a step awaits approval, and `skipped` if something that it needs failed.
    // In the order that a progress bar has them.
    pub(crate) enum TaskState {
        Succeeded,
        Failed,
        Skipped,
        Cancelled,
        Running,
        Parked,
        Ready,
        Waiting,
    }

    /// A task waits for the tasks that it `needs`, an `approval`, its `not_before` time, a `backoff`, the `quota` of
    /// executions, or a place at its `concurrency` key. With `no_worker`, no connected agent's worker asks for its
    /// action. With `worker`, one does, and the task waits its turn.
    pub(crate) enum WaitReason {
        Needs,
        Approval,
        NotBefore,
        Backoff,
        Quota,
        Concurrency,
        NoWorker,
        Worker,
    }

    /// How an attempt ended. One that is `stopped` needs a person.
    pub(crate) enum AttemptOutcome {
        Succeeded,
        Failed,
        Released,
        Expired,
        TimedOut,
        Cancelled,
        Stopped,
    }

    // `awaiting_approval` and `rejected` are not stored, but follow from the step's decision and approval.
    pub(crate) enum StepState {
        Unstarted,
        AwaitingApproval,
        Rejected,
        Running,
        Succeeded,
        Failed,
        Unknown,
    }

    /// An approval is `withdrawn` when its step ended without it.
    pub(crate) enum ApprovalState {
        Pending,
        Approved,
        Denied,
        Used,
        Expired,
        Withdrawn,
    }
}

impl GraphState {
    /// A graph's state follows from those that its tasks have.
    pub(crate) fn of(has: impl Fn(TaskState) -> bool) -> Self {
        use TaskState::*;
        let has_any = |states: [TaskState; 4]| states.into_iter().any(&has);
        match has_any([Waiting, Ready, Running, Parked]) {
            true if has_any([Running, Parked, Succeeded, Failed]) => Self::Running,
            true => Self::Pending,
            false if has(Cancelled) => Self::Cancelled,
            false if has(Failed) => Self::Failed,
            false => Self::Succeeded,
        }
    }
}

impl TaskState {
    pub(crate) fn is_finished(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Skipped | Self::Cancelled)
    }
}

impl From<TaskOutcome> for AttemptOutcome {
    fn from(reported: TaskOutcome) -> Self {
        match reported {
            TaskOutcome::Succeeded => Self::Succeeded,
            TaskOutcome::Failed => Self::Failed,
            TaskOutcome::Released => Self::Released,
        }
    }
}
