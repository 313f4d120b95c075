//! A tenant's Merkle tree, kept in tiles of 256 hashes. It grows when somebody asks for its head.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use itertools::Itertools;
use partywall_audit::{Checkpoint, Frontier, Hash, Subtree};

use crate::gate::{Action, Caller, Work};
use crate::record::{Record, Time, column, record};
use crate::{Error, Result};

const HEIGHT: u32 = 8;
const WIDTH: u64 = 1 << HEIGHT;
/// Added in one transaction.
const MOST_LEAVES: u64 = 16_384;

/// The tiles that have been read, by level and number.
#[derive(Default)]
pub(super) struct Tiles(BTreeMap<(i32, i64), Vec<Hash>>);

/// The tile that has a subtree's nodes, and their place in it.
fn place(Subtree { start, height }: Subtree) -> ((i32, i64), Range<usize>) {
    let level = height / HEIGHT;
    let first = start >> (level * HEIGHT);
    let offset = (first % WIDTH) as usize;
    (
        (level.cast_signed(), (first / WIDTH).cast_signed()),
        offset..offset + (1 << (height % HEIGHT)),
    )
}

fn root_of(nodes: impl Iterator<Item = Hash>) -> Hash {
    let mut tree = Frontier::default();
    nodes.for_each(|node| tree.push(0, node));
    tree.root()
}

impl Tiles {
    pub(super) async fn covering(
        work: &mut Work,
        leaves: impl IntoIterator<Item = Range<u64>>,
    ) -> Result<Self> {
        const SQL: &str = "
            SELECT t.* FROM unnest($2, $3) wanted(level, number), LATERAL (
                SELECT * FROM audit.tiles WHERE tenant_id = $1 AND level = wanted.level AND number = wanted.number OFFSET 0) t";
        let wanted = leaves.into_iter().flat_map(Subtree::covering).map(|it| place(it).0).unique();
        let (levels, numbers): (Vec<_>, Vec<_>) = wanted.unzip();
        let mut tiles = Self::default();
        for row in work.query(SQL, &[&levels, &numbers]).await? {
            let hashes = row.try_get::<_, &[u8]>("hashes")?.as_chunks().0.iter().copied().map(Hash);
            tiles.0.insert((column(&row, "level")?, column(&row, "number")?), hashes.collect());
        }
        Ok(tiles)
    }

    /// One for each subtree of these leaves. What a tile lacks counts as zeros, so that it fails where it is verified.
    pub(super) fn hashes(&self, leaves: Range<u64>) -> Vec<Hash> {
        let hash = |subtree| {
            let (tile, nodes) = place(subtree);
            root_of(nodes.map(|index| {
                self.0.get(&tile).and_then(|it| it.get(index)).copied().unwrap_or_default()
            }))
        };
        Subtree::covering(leaves).into_iter().map(hash).collect()
    }

    pub(super) fn root(&self, leaves: Range<u64>) -> Hash {
        Hash::join(self.hashes(leaves).into_iter())
    }

    /// Sets the leaf `index`, and the nodes that it completes. Notes the tiles that change.
    fn append(&mut self, mut index: u64, mut hash: Hash, changed: &mut BTreeSet<(i32, i64)>) {
        for level in 0.. {
            let key = (level, (index / WIDTH).cast_signed());
            let tile = self.0.entry(key).or_default();
            tile.resize((index % WIDTH) as usize, Hash::default());
            tile.push(hash);
            changed.insert(key);
            if (tile.len() as u64) < WIDTH {
                break;
            }
            (index, hash) = (index / WIDTH, root_of(tile.iter().copied()));
        }
    }
}

record! { Extent { leaves: i64, records: i64, now: Time, } }

impl Extent {
    async fn read(work: &mut Work) -> Result<Self> {
        const SQL: &str = "
            SELECT coalesce((SELECT number * 256 + length(hashes) / 32 FROM audit.tiles WHERE tenant_id = $1 AND level = 0
                             ORDER BY number DESC LIMIT 1), 0) AS leaves,
                   coalesce((SELECT value FROM tenancy.counters WHERE tenant_id = $1 AND stream = 'audit'), 0) AS records,
                   clock_timestamp() AS now";
        Self::found(&work.query(SQL, &[]).await?)
    }
}

/// Adds records to the tree until it has `least`, or all that there were at the start. Gives its head.
pub(super) async fn grow(caller: &Caller, action: Action, mut least: u64) -> Result<Checkpoint> {
    loop {
        let mut work = caller.begin(action, "").await?;
        work.transaction.prefer_indexes().await?;
        // Heads are timed in the order of their sizes, or a later one could seem to be cut short.
        work.take_turn("audit tree").await?;
        let extent = Extent::read(&mut work).await?;
        let (leaves, records) = (extent.leaves.unsigned_abs(), extent.records.unsigned_abs());
        let size = records.clamp(leaves, leaves + MOST_LEAVES);
        let mut tiles = Tiles::covering(&mut work, std::iter::once(0..leaves)).await?;
        if size > leaves {
            add(&mut work, &mut tiles, leaves..size).await?;
        }
        work.commit_unrecorded().await?;
        least = least.min(records);
        if size >= least {
            return Ok(Checkpoint {
                tenant: caller.tenant().clone(),
                size,
                root: tiles.root(0..size),
                signed_at: extent.now.0,
            });
        }
    }
}

/// A record that is gone already gets a leaf of zeros.
async fn add(work: &mut Work, tiles: &mut Tiles, leaves: Range<u64>) -> Result<()> {
    const LEAVES: &str = "
        SELECT coalesce(string_agg(int8send(sequence) || hash, ''), '') AS leaves FROM audit.records
        WHERE tenant_id = $1 AND sequence > $2 AND sequence <= $3 AND length(hash) = 32";
    const STORE: &str = "
        INSERT INTO audit.tiles SELECT $1, * FROM unnest($2, $3, $4)
        ON CONFLICT (tenant_id, level, number) DO UPDATE SET hashes = excluded.hashes";
    let rows = work
        .query_whole_tenant(LEAVES, &[&leaves.start.cast_signed(), &leaves.end.cast_signed()])
        .await?;
    let packed: &[u8] = rows.first().ok_or_else(Error::not_found)?.try_get(0)?;
    let unpack =
        |it: &[u8; 40]| Some((u64::from_be_bytes(*it.first_chunk()?), Hash(*it.last_chunk()?)));
    let found: BTreeMap<u64, Hash> = packed.as_chunks().0.iter().filter_map(unpack).collect();
    let mut changed = BTreeSet::new();
    for index in leaves {
        tiles.append(index, found.get(&(index + 1)).copied().unwrap_or_default(), &mut changed);
    }
    let bytes = changed
        .iter()
        .map(|key| tiles.0[key].iter().flat_map(|hash| hash.0).collect_vec())
        .collect_vec();
    let (levels, numbers): (Vec<_>, Vec<_>) = changed.into_iter().unzip();
    work.query(STORE, &[&levels, &numbers, &bytes.iter().map(Vec::as_slice).collect_vec()])
        .await
        .map(drop)
}

/// The checkpoint as a note that each key in force has signed.
pub(super) fn sign(keys: &partywall_store::KeyRing, checkpoint: &Checkpoint) -> Result<String> {
    Ok(checkpoint.note(&keys.sign_bytes(checkpoint.body().as_bytes()).map_err(Error::internal)?))
}
