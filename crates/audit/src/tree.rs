//! The Merkle tree of RFC 6962. Leaves count from 0.

use std::fmt;
use std::ops::Range;

use aws_lc_rs::digest::{Context, SHA256};
use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use serde::{Deserialize, Serialize};

/// A SHA-256, written in Base64.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Hash(pub [u8; 32]);

impl Hash {
    pub(crate) fn of(parts: &[&[u8]]) -> Self {
        let (mut context, mut hash) = (Context::new(&SHA256), [0; 32]);
        parts.iter().for_each(|part| context.update(part));
        hash.copy_from_slice(context.finish().as_ref());
        Self(hash)
    }

    pub(crate) fn leaf(data: &[u8]) -> Self {
        Self::of(&[&[0], data])
    }

    fn node(left: Self, right: Self) -> Self {
        Self::of(&[&[1], &left.0, &right.0])
    }

    /// The root over the hashes of neighbouring subtrees, each smaller than the one before.
    pub fn join(subtrees: impl DoubleEndedIterator<Item = Self>) -> Self {
        subtrees
            .rev()
            .reduce(|right, left| Self::node(left, right))
            .unwrap_or_else(|| Self::of(&[]))
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&BASE64.encode(self.0))
    }
}

impl From<Hash> for String {
    fn from(hash: Hash) -> Self {
        hash.to_string()
    }
}

impl TryFrom<String> for Hash {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let bytes = BASE64.decode(text).ok().and_then(|bytes| bytes.try_into().ok());
        bytes.map(Self).ok_or("a hash is 32 bytes in Base64")
    }
}

/// The 2^`height` leaves from `start`, which is a multiple of that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subtree {
    pub start: u64,
    pub height: u32,
}

impl Subtree {
    /// The fewest that make up these leaves, in order.
    pub fn covering(Range { mut start, end }: Range<u64>) -> Vec<Self> {
        let mut subtrees = Vec::new();
        while start < end {
            let height = start.trailing_zeros().min((end - start).ilog2());
            subtrees.push(Self { start, height });
            start += 1 << height;
        }
        subtrees
    }
}

/// What it takes to go on adding to a tree: one hash for each bit of its size.
#[derive(Clone, Debug, Default)]
pub struct Frontier {
    size: u64,
    hashes: Vec<Hash>,
}

impl Frontier {
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Adds a subtree that starts at the present size.
    pub fn push(&mut self, height: u32, mut hash: Hash) {
        for _ in 0..(self.size >> height).trailing_ones() {
            hash = Hash::node(self.hashes.pop().unwrap_or_default(), hash);
        }
        self.hashes.push(hash);
        self.size += 1 << height;
    }

    pub fn root(&self) -> Hash {
        Hash::join(self.hashes.iter().copied())
    }
}

/// The leaves under each hash of the proof that the tree of `new` leaves extends that of `old`.
pub fn consistency_path(old: u64, new: u64) -> Vec<Range<u64>> {
    let (mut path, mut within) = (Vec::new(), 0..new);
    if old == 0 || old > new {
        return path;
    }
    while within.end != old {
        let middle = within.start + (1 << (within.end - within.start - 1).ilog2());
        let (left, right) = (within.start..middle, middle..within.end);
        let (inner, other) = if old <= middle { (left, right) } else { (right, left) };
        path.push(other);
        within = inner;
    }
    // The verifier has the old root itself.
    path.extend((within.start > 0).then_some(within));
    path.reverse();
    path
}

/// Whether the proof shows that the second tree begins with the first. Each is a size and a root.
pub fn is_consistent(
    (old, old_root): (u64, Hash),
    (new, new_root): (u64, Hash),
    proof: &[Hash],
) -> bool {
    let path = consistency_path(old, new);
    if old == 0 || old > new || path.len() != proof.len() {
        return old == 0;
    }
    let mut steps = path.iter().zip(proof.iter().copied()).peekable();
    let last = steps.next_if(|(leaves, _)| leaves.end == old).map_or(old_root, |(_, hash)| hash);
    let roots =
        steps.fold((last, last), |(before, after), (leaves, hash)| match leaves.start < old {
            true => (Hash::node(hash, before), Hash::node(hash, after)),
            false => (before, Hash::node(after, hash)),
        });
    roots == (old_root, new_root)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn root(leaves: &[Hash]) -> Hash {
        let mut frontier = Frontier::default();
        leaves.iter().for_each(|leaf| frontier.push(0, *leaf));
        frontier.root()
    }

    #[test]
    fn roots_and_paths_are_those_of_the_standard() {
        assert_eq!(root(&[]).to_string(), "47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU=");
        assert_eq!(
            root(&[Hash::leaf(b"")]).to_string(),
            "bjQLnP+zepicpUTmu3gKLHiQHT+zNzh2hRGjBhevoB0="
        );
        assert_eq!(consistency_path(3, 7), [2..3, 3..4, 0..2, 4..7]);
        assert_eq!(consistency_path(4, 7), std::slice::from_ref(&(4..7)));
        assert_eq!(consistency_path(6, 7), [4..6, 6..7, 0..4]);
    }

    #[test]
    fn a_proof_holds_exactly_if_no_old_leaf_has_changed() {
        let leaves: Vec<_> = (0..20).map(|number| Hash::leaf(&[number])).collect();
        for (old, new) in (1..=20).flat_map(|new| (1..=new).map(move |old| (old, new))) {
            for changed in 0..=old {
                let mut now = leaves[..new].to_vec();
                now.iter_mut().skip(changed).take(1).for_each(|leaf| *leaf = Hash::default());
                let path = consistency_path(old as u64, new as u64);
                let proof: Vec<_> =
                    path.iter().map(|it| root(&now[it.start as usize..it.end as usize])).collect();
                let holds = is_consistent(
                    (old as u64, root(&leaves[..old])),
                    (new as u64, root(&now)),
                    &proof,
                );
                assert_eq!(holds, changed == old, "{old} to {new}, with {changed} changed");
            }
        }
        assert!(!is_consistent((5, root(&leaves[..5])), (4, root(&leaves[..4])), &[]));
    }

    #[test]
    fn subtrees_stand_in_for_their_leaves() {
        let leaves: Vec<_> = (0..50).map(|number| Hash::leaf(&[number])).collect();
        let mut frontier = Frontier::default();
        for Subtree { start, height } in
            [0..3, 3..41, 41..50].into_iter().flat_map(Subtree::covering)
        {
            frontier.push(height, root(&leaves[start as usize..][..1 << height]));
        }
        assert_eq!((frontier.size(), frontier.root()), (50, root(&leaves)));
    }
}
