//! The methods of the protocol's versions from 2024-11-05 to 2026-07-28. Any other might act without a decision.
//!
//! Tasks are left out: a call that becomes one is answered before its outcome is known.

pub(super) const CALL: &str = "tools/call";
pub(super) const LIST_TOOLS: &str = "tools/list";
pub(super) const INITIALIZE: &str = "initialize";
pub(super) const DISCOVER: &str = "server/discover";
pub(super) const LISTEN: &str = "subscriptions/listen";
pub(super) const INITIALIZED: &str = "notifications/initialized";
pub(super) const CANCELLED: &str = "notifications/cancelled";
pub(super) const PROGRESS: &str = "notifications/progress";
pub(super) const TASKS_EXTENSION: &str = "io.modelcontextprotocol/tasks";

/// Those that pass without a decision.
pub(super) const CLIENT_REQUESTS: [&str; 14] = [
    INITIALIZE,
    DISCOVER,
    LISTEN,
    LIST_TOOLS,
    "completion/complete",
    "logging/setLevel",
    "ping",
    "prompts/get",
    "prompts/list",
    "resources/list",
    "resources/read",
    "resources/subscribe",
    "resources/templates/list",
    "resources/unsubscribe",
];

pub(super) const CLIENT_NOTIFICATIONS: [&str; 3] =
    [INITIALIZED, PROGRESS, "notifications/roots/list_changed"];

pub(super) const SERVER_REQUESTS: [&str; 4] =
    ["elicitation/create", "ping", "roots/list", "sampling/createMessage"];

pub(super) const SERVER_NOTIFICATIONS: [&str; 9] = [
    CANCELLED,
    PROGRESS,
    "notifications/elicitation/complete",
    "notifications/message",
    "notifications/prompts/list_changed",
    "notifications/resources/list_changed",
    "notifications/resources/updated",
    "notifications/subscriptions/acknowledged",
    "notifications/tools/list_changed",
];
