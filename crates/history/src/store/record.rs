//! What the store holds, and the frame that each record is packed in.

use std::{cell::RefCell, fmt, io, sync::Arc};

use alloy_primitives::{Address, B256, Bytes, keccak256};
use borsh::{BorshDeserialize, BorshSerialize};
use chaintape_core::RawJson;
use serde::{Deserialize, Serialize};
use zstd::bulk::{Compressor, Decompressor};

use crate::{Block, Genesis, Header, HolderList, StateKey, TransferList, Witness};

pub(super) const FORMAT_NAME: &str = "chaintape-cassette";
pub(super) const FORMAT_VERSION: u32 = 2;
/// The largest record. A node's largest reply is 256 MiB, and a record is no larger than the
/// replies that it came from.
pub(super) const MAX_RECORD_BYTES: usize = 512 << 20;
/// The zstd level. Compared with level 1, bytecode takes a tenth more room and decompresses in 60%
/// of the time.
const COMPRESSION_LEVEL: i32 = -1;

/// Refuses a file of any other version.
pub(super) fn check_version(version: u32) -> io::Result<()> {
    let refusal = format!(
        "this chaintape reads format versions up to {FORMAT_VERSION}; upgrade it to read version {version}"
    );
    if version == FORMAT_VERSION {
        Ok(())
    } else {
        Err(io::Error::other(refusal))
    }
}

/// One item of stored history. The order of the variants and their fields is part of the packed
/// format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, BorshSerialize, BorshDeserialize)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs, reason = "each variant says what its fields are")]
pub enum Record {
    /// The chain's id.
    ChainId(u64),
    /// The header of a block that was not replayed.
    Header(Box<Header>),
    /// A block with its receipts.
    Block(#[borsh(serialize_with = "pack_shared", deserialize_with = "unpack_shared")] Arc<Block>),
    /// State at the end of a block.
    State { after: u64, witness: Witness },
    /// A contract's code.
    Code { hash: B256, code: Bytes },
    /// The ranges of blocks that were left out because the node's traces show no call to `target`
    /// in them.
    Idle {
        target: Address,
        blocks: Vec<(u64, u64)>,
    },
    /// The transfers of a token from or to a holder.
    Transfers {
        token: Address,
        holder: Address,
        lists: Vec<TransferList>,
    },
    /// The ranges of blocks that do not change a value which a check reads.
    Steady {
        key: StateKey,
        blocks: Vec<(u64, u64)>,
    },
    /// Some of the requests that the same run sent to an explorer or through a proxy, as
    /// `chaintape-vcr` writes them.
    Traffic {
        part: u32,
        #[borsh(serialize_with = "pack_json", deserialize_with = "unpack_json")]
        interactions: Vec<RawJson>,
    },
    /// A token's holders at the start of each recorded range.
    Holders {
        token: Address,
        lists: Vec<HolderList>,
    },
    /// The block that a name such as `latest` resolved to when it was recorded.
    Landmark { name: String, block: u64 },
    /// The chain's genesis, as the user gave it.
    Genesis(Genesis),
}

fn pack_shared(block: &Arc<Block>, writer: &mut impl io::Write) -> io::Result<()> {
    BorshSerialize::serialize(&**block, writer)
}

fn unpack_shared(reader: &mut impl io::Read) -> io::Result<Arc<Block>> {
    Block::deserialize_reader(reader).map(Arc::new)
}

fn pack_json(items: &[RawJson], writer: &mut impl io::Write) -> io::Result<()> {
    BorshSerialize::serialize(
        &items.iter().map(RawJson::as_str).collect::<Vec<_>>(),
        writer,
    )
}

fn unpack_json(reader: &mut impl io::Read) -> io::Result<Vec<RawJson>> {
    Vec::<String>::deserialize_reader(reader)?
        .iter()
        .map(|text| Ok(text.parse()?))
        .collect()
}

/// The key by which a cassette finds a record. A file's records are sorted by it.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, BorshSerialize, BorshDeserialize,
)]
pub(crate) enum Key {
    ChainId,
    Header(u64),
    Block(u64),
    State(u64),
    Code(B256),
    Idle(Address),
    Transfers(Address, Address),
    Steady(StateKey),
    Holders(Address),
    Landmark(B256),
    Genesis,
    Traffic(u32),
}

/// What the store has for one block of a segment.
#[derive(Debug, Default)]
pub(crate) struct Stored {
    pub(crate) block: Option<Arc<Block>>,
    pub(crate) witness: Witness,
}

impl Record {
    pub(super) fn key(&self) -> Key {
        match *self {
            Self::ChainId(_) => Key::ChainId,
            Self::Header(ref header) => Key::Header(header.number),
            Self::Block(ref block) => Key::Block(block.header.number),
            Self::State { after, .. } => Key::State(after),
            Self::Code { hash, .. } => Key::Code(hash),
            Self::Idle { target, .. } => Key::Idle(target),
            Self::Transfers { token, holder, .. } => Key::Transfers(token, holder),
            Self::Steady { key, .. } => Key::Steady(key),
            Self::Traffic { part, .. } => Key::Traffic(part),
            Self::Holders { token, .. } => Key::Holders(token),
            Self::Landmark { ref name, .. } => Key::Landmark(keccak256(name)),
            Self::Genesis(_) => Key::Genesis,
        }
    }

    /// The name of the record's kind, as in a JSON cassette.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::ChainId(_) => "chainId",
            Self::Header(_) => "header",
            Self::Block(_) => "block",
            Self::State { .. } => "state",
            Self::Code { .. } => "code",
            Self::Idle { .. } => "idle",
            Self::Transfers { .. } => "transfers",
            Self::Steady { .. } => "steady",
            Self::Traffic { .. } => "traffic",
            Self::Holders { .. } => "holders",
            Self::Landmark { .. } => "landmark",
            Self::Genesis(_) => "genesis",
        }
    }

    /// Merges a later record with the same key into this one.
    pub(super) fn and(mut self, later: Self) -> Self {
        match (&mut self, later) {
            (Self::State { witness, .. }, Self::State { witness: more, .. }) => {
                witness.extend(more)
            }
            (Self::Idle { blocks, .. }, Self::Idle { blocks: more, .. })
            | (Self::Steady { blocks, .. }, Self::Steady { blocks: more, .. }) => {
                blocks.extend(more);
                *blocks = merge_ranges(std::mem::take(blocks));
            }
            (Self::Transfers { lists, .. }, Self::Transfers { lists: more, .. }) => {
                lists.extend(more);
                lists.sort_by_key(|list| (list.from_block, list.to_block, list.window_end));
                lists.dedup();
            }
            (Self::Holders { lists, .. }, Self::Holders { lists: more, .. }) => {
                lists.extend(more);
                lists.sort_by_key(|list| list.before_block);
                lists.dedup_by_key(|list| list.before_block);
            }
            (_, later) => return later,
        }
        self
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.key() {
            Key::ChainId => f.write_str("the chain's id"),
            Key::Header(number) => write!(f, "the header of block {number}"),
            Key::Block(number) => write!(f, "block {number}"),
            Key::State(number) => write!(f, "the state after block {number}"),
            Key::Code(hash) => write!(f, "the code with the hash {hash}"),
            Key::Idle(target) => write!(f, "the blocks that do not call {target:#x}"),
            Key::Transfers(token, holder) => {
                write!(f, "the transfers of {token:#x} from and to {holder:#x}")
            }
            Key::Steady(key) => write!(f, "the blocks that do not change {key}"),
            Key::Traffic(part) => write!(f, "part {part} of the traffic"),
            Key::Holders(token) => write!(f, "the holders of {token:#x}"),
            Key::Landmark(_) => f.write_str("what an end of a range meant"),
            Key::Genesis => f.write_str("the chain's genesis"),
        }
    }
}

/// Merges inclusive ranges into sorted ones that neither touch nor overlap.
pub(crate) fn merge_ranges(mut ranges: Vec<(u64, u64)>) -> Vec<(u64, u64)> {
    ranges.sort_unstable();
    ranges.dedup_by(|later, earlier| {
        let touches = later.0 <= earlier.1.saturating_add(1);
        if touches {
            earlier.1 = earlier.1.max(later.1);
        }
        touches
    });
    ranges
}

/// Whether a block is in one of these ranges, which come from [`merge_ranges`].
pub(crate) fn covers(ranges: &[(u64, u64)], number: u64) -> bool {
    ranges
        .get(ranges.partition_point(|&(_, last)| last < number))
        .is_some_and(|&(first, _)| first <= number)
}

thread_local! {
    // The contexts are reused, since creating one takes longer than compressing a small record.
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::default();
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

/// Encodes a value with Borsh, as one zstd frame with a checksum.
pub(super) fn pack(value: &impl BorshSerialize) -> io::Result<Vec<u8>> {
    COMPRESSOR.with_borrow_mut(|compressor| {
        compressor.set_compression_level(COMPRESSION_LEVEL)?;
        compressor.include_checksum(true)?;
        compressor.compress(&borsh::to_vec(value)?)
    })
}

/// Decodes a frame from [`pack`]. It fails if the frame does not match its checksum.
pub(super) fn unpack<T: BorshDeserialize>(frame: &[u8]) -> io::Result<T> {
    let size = zstd::zstd_safe::get_frame_content_size(frame)
        .ok()
        .flatten();
    let size = size
        .and_then(|size| usize::try_from(size).ok())
        .filter(|&size| size <= MAX_RECORD_BYTES);
    let size = size.ok_or_else(|| io::Error::other("a record has no valid frame"))?;
    borsh::from_slice(
        &DECOMPRESSOR.with_borrow_mut(|decompressor| decompressor.decompress(frame, size))?,
    )
}
