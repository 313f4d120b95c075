//! Holds an export to its own checkpoint, and to the heads that an agent has witnessed. It reads one line at a time.

use std::io::{BufRead, Read};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::gaps::Gaps;
use crate::line::Line;
use crate::{Checkpoint, Frontier, Hash, REMOVAL, RESTORE, Subtree};

const LINE_BYTES: u64 = 16 << 20;

/// What is known apart from the file.
#[derive(Default)]
pub struct Trust {
    /// A JSON Web Key Set, in place of the one that the file brings.
    pub keys: Option<Value>,
    /// What an agent has witnessed, if one is asked.
    pub heads: Option<Vec<Head>>,
}

/// A head as an agent has kept it.
pub struct Head {
    pub note: String,
    /// It did not extend the one before.
    pub is_conflict: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Intact,
    #[default]
    Altered,
    /// Nothing is wrong but that witnessed records are gone, and a restore is on record in their place.
    Restored,
    /// The agent has witnessed none of the file's records, or no head by the key that signed it.
    Unwitnessed,
}

/// The first thing that is wrong.
#[derive(Clone, Debug, Serialize)]
pub struct Fault {
    /// The record, or the first that it may be.
    pub sequence: u64,
    pub line: Option<u64>,
    pub reason: String,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Verification {
    pub verdict: Verdict,
    pub fault: Option<Fault>,
    pub tenant_id: Option<String>,
    /// How many the file has.
    pub records: u64,
    /// How many of them were written before the chain began, and could have been changed until then.
    pub before_chain: u64,
    /// How many it lacks.
    pub removed: u64,
    /// The number of the last.
    pub size: u64,
    pub signed_at: Option<Timestamp>,
    /// The public key that signed, as in a JSON Web Key's `x`.
    pub key: Option<String>,
    /// The last record up to which the agent has witnessed this very history.
    pub witnessed: u64,
    /// The agent's newest head, if that is later than the file.
    pub witnessed_since: Option<u64>,
    /// The number and time of each record of a restore.
    pub restores: Vec<(u64, Timestamp)>,
}

struct Verifier {
    found: Verification,
    tree: Frontier,
    gaps: Gaps,
    first_record: Option<u64>,
    /// Those that the tree has yet to reach, the largest first.
    ahead: Vec<Checkpoint>,
    contradicted: Vec<Checkpoint>,
    /// Those that agree, and so tell where a contradiction begins.
    confirmed: Vec<Checkpoint>,
    end: Option<(String, Value)>,
}

/// Fails only if the file cannot be read, is no export, or is of another tenant than the agent's.
pub fn verify(mut file: impl BufRead, trust: &Trust) -> Result<Verification> {
    let notes = trust.heads.iter().flatten().map(|head| Checkpoint::unverified(&head.note));
    let mut ahead = notes.collect::<Result<Vec<_>>>()?;
    ahead.sort_by_key(|head| std::cmp::Reverse(head.size));
    let mut verifier = Verifier {
        found: Verification::default(),
        tree: Frontier::default(),
        gaps: Gaps::default(),
        first_record: None,
        ahead,
        contradicted: Vec::new(),
        confirmed: Vec::new(),
        end: None,
    };
    let mut bytes = Vec::new();
    for number in 1.. {
        bytes.clear();
        let read = file
            .by_ref()
            .take(LINE_BYTES)
            .read_until(b'\n', &mut bytes)
            .with_context(|| format!("line {number}"))?;
        ensure!((read as u64) < LINE_BYTES, "line {number}: a line is at most {LINE_BYTES} bytes");
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
        if read == 0 {
            break;
        } else if text.is_empty() {
            continue;
        }
        let taken = match serde_json::from_slice(text) {
            Ok(line) => verifier.take(number, line),
            Err(_) if verifier.found.records == 0 && !text.starts_with(b"{") => {
                bail!("line {number}: this is not JSON Lines; export the trail with `format=jsonl`")
            }
            Err(error) => {
                let cause = error.to_string();
                Err(format!(
                    "cannot be read: {}",
                    cause.rsplit_once(" at line ").map_or(&*cause, |it| it.0)
                ))
            }
        };
        if let Err(reason) = taken {
            let sequence = verifier.tree.size() + 1;
            verifier.blame(sequence, Some(number), format!("record {sequence} {reason}"));
            return Ok(verifier.found);
        }
    }
    verifier.finish(trust)
}

impl Verifier {
    fn blame(&mut self, sequence: u64, line: Option<u64>, reason: String) {
        if self.found.fault.as_ref().is_none_or(|earlier| sequence < earlier.sequence) {
            self.found.fault = Some(Fault { sequence, line, reason });
        }
    }

    /// Fails with what is wrong with the record that was due, if the tree cannot go on.
    fn take(&mut self, number: u64, line: Line) -> Result<(), String> {
        #[derive(Deserialize)]
        struct Removal {
            ranges: Vec<(u64, u64)>,
        }
        let (size, sequence) = (self.tree.size(), line.sequence.max(0).unsigned_abs());
        let Some(hash) = line.hash else {
            return Err("has no `hash`; only a whole trail can be verified, exported with no filter by an administrator of the whole tenant".into());
        };
        let absent = Subtree::covering(size..sequence.saturating_sub(1));
        if self.end.is_some() {
            return Err(format!(
                "should not be there: a record numbered {} follows the checkpoint",
                line.sequence
            ));
        } else if sequence <= size || absent.len() != line.absent.len() {
            return Err(format!(
                "is missing or out of order: record {} is in its place",
                line.sequence
            ));
        } else if !absent.is_empty() {
            self.gaps.add(size + 1, sequence - 1);
        }
        for (subtree, hash) in absent.iter().zip(&line.absent) {
            self.push(subtree.height, *hash);
        }
        self.push(0, hash);
        let tenant = self.found.tenant_id.get_or_insert_with(|| line.tenant_id.clone());
        if line.leaf() != hash || *tenant != line.tenant_id {
            self.blame(
                sequence,
                Some(number),
                format!("record {sequence} was changed: it does not match its hash"),
            );
        }
        let removal = line.detail.as_ref().filter(|_| line.action == REMOVAL);
        let removal =
            removal.and_then(|detail| serde_json::from_str::<Removal>(detail.as_str()).ok());
        removal
            .iter()
            .flat_map(|it| &it.ranges)
            .for_each(|(first, last)| self.gaps.explain(*first, *last));

        let found = &mut self.found;
        found.restores.extend((line.action == RESTORE).then_some((sequence, line.time)));
        (found.records, found.before_chain) =
            (found.records + 1, found.before_chain + u64::from(line.before_chain));
        (found.size, found.removed) = (sequence, sequence - found.records);
        self.first_record.get_or_insert(sequence);
        self.end = line.checkpoint.map(|note| (note, line.keys.unwrap_or_default()));
        Ok(())
    }

    /// A head that lies within a subtree cannot be compared. Any later head covers it.
    fn push(&mut self, height: u32, hash: Hash) {
        self.tree.push(height, hash);
        let size = self.tree.size();
        while let Some(head) = self.ahead.pop_if(|head| head.size <= size) {
            if head.size == size && head.root == self.tree.root() {
                self.confirmed.push(head);
            } else if head.size == size {
                self.contradicted.push(head);
            }
        }
    }

    fn finish(mut self, trust: &Trust) -> Result<Verification> {
        let (size, tenant) = (self.tree.size(), self.found.tenant_id.clone().unwrap_or_default());
        let Some((note, keys)) = self.end.take() else {
            let reason =
                format!("record {} is missing: the file ends without its checkpoint", size + 1);
            self.blame(size + 1, None, reason);
            return Ok(self.found);
        };
        if let Some(first) = self.gaps.first() {
            self.blame(
                first,
                None,
                format!("record {first} is missing, and no removal of it is on record"),
            );
        }
        let checkpoint = match Checkpoint::open(&note, trust.keys.as_ref().unwrap_or(&keys)) {
            Ok((checkpoint, key)) => {
                (self.found.key, self.found.signed_at) = (Some(key), Some(checkpoint.signed_at));
                checkpoint
            }
            Err(error) => {
                self.blame(size + 1, None, error.to_string());
                return Ok(self.found);
            }
        };
        let heads = || trust.heads.iter().flatten();
        if let Some(own) =
            heads().next().map(|head| Checkpoint::unverified(&head.note)).transpose()?
        {
            let (theirs, own) = (&checkpoint.tenant, own.tenant);
            ensure!(
                own == *theirs,
                "the file belongs to the tenant {theirs}, but the agent to {own}"
            );
        }
        let signers =
            keys["keys"].as_array().into_iter().flatten().map(|key| json!({"keys": [key]}));
        let mut signers = signers.filter(|key| Checkpoint::open(&note, key).is_ok());
        let is_key_known = trust.keys.is_some()
            || signers.any(|key| heads().any(|head| Checkpoint::open(&head.note, &key).is_ok()));
        // From a conflict that is later than the file, the agent has followed another history.
        let conflicts = heads()
            .filter(|head| head.is_conflict)
            .filter_map(|head| Checkpoint::unverified(&head.note).ok());
        let parted_at =
            conflicts.map(|head| head.signed_at).filter(|at| *at > checkpoint.signed_at).min();
        self.contradicted.retain(|head| parted_at.is_none_or(|at| head.signed_at < at));
        let has_lost_some = self.compare_heads(checkpoint.signed_at);
        let is_witnessed = is_key_known && Some(self.found.witnessed) >= self.first_record;
        if checkpoint.size > size {
            self.blame(
                size + 1,
                None,
                format!(
                    "record {} is missing: the checkpoint covers {}",
                    size + 1,
                    checkpoint.size
                ),
            );
        } else if self.found.fault.is_none()
            && (checkpoint.size, checkpoint.root, checkpoint.tenant.as_str())
                != (size, self.tree.root(), &tenant)
        {
            let first = self.found.witnessed + 1;
            self.blame(first, None, format!("a record from {first} on was changed together with its hash: the Merkle root differs from the signed one"));
        }
        self.found.verdict = match () {
            () if self.found.fault.is_some() => Verdict::Altered,
            () if has_lost_some => Verdict::Restored,
            () if trust.heads.is_some() && !is_witnessed => Verdict::Unwitnessed,
            () => Verdict::Intact,
        };
        Ok(self.found)
    }

    /// Says whether a restore has taken records that were witnessed.
    fn compare_heads(&mut self, signed_at: Timestamp) -> bool {
        let (size, mut has_lost_some) = (self.tree.size(), false);
        self.found.witnessed = self.confirmed.last().map_or(0, |head| head.size);
        let beyond = std::mem::take(&mut self.ahead).into_iter().rev();
        let (later, cut): (Vec<_>, Vec<_>) = beyond.partition(|head| head.signed_at > signed_at);
        self.found.witnessed_since = later.last().map(|head| head.size);
        for head in std::mem::take(&mut self.contradicted).into_iter().chain(cut) {
            // A restore explains only what was witnessed before it: past its own place, or in a history that it has undone.
            let is_undone = self
                .confirmed
                .iter()
                .any(|it| it.size >= head.size && it.signed_at < head.signed_at);
            let explains = |(sequence, at): &(u64, Timestamp)| {
                *at > head.signed_at && (is_undone || *sequence <= head.size)
            };
            if self.found.restores.iter().any(explains) {
                has_lost_some = true;
                continue;
            }
            let first =
                1 + self.confirmed.iter().rfind(|it| it.size < head.size).map_or(0, |it| it.size);
            let (last, at) = (head.size, head.signed_at);
            let reason = match last > size {
                true => format!(
                    "the trail was cut short: it ends at record {size}, and the agent witnessed {last} at {at:.0}"
                ),
                false => format!(
                    "the trail was rewritten: records {first} to {last} are not those that the agent witnessed at {at:.0}"
                ),
            };
            self.blame(if last > size { size + 1 } else { first }, None, reason);
        }
        has_lost_some
    }
}
