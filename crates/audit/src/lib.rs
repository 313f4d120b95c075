//! A tenant's audit trail as a transparency log: the Merkle tree of RFC 6962, with C2SP's checkpoints.
//!
//! The control plane grows the tree and signs its heads, the agent witnesses them, and [`verify`] holds an export to both.

mod checkpoint;
mod gaps;
mod line;
mod tree;
mod verify;

pub use checkpoint::{Checkpoint, Extension};
pub use tree::{Frontier, Hash, Subtree, consistency_path, is_consistent};
pub use verify::{Fault, Head, Trust, Verdict, Verification, verify};

/// The action of a record whose `detail.ranges` are the numbers of records that were removed.
pub const REMOVAL: &str = "audit.remove";
/// The action of the first record after a restore.
pub const RESTORE: &str = "control_plane.restore";
