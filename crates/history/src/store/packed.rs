//! The packed form of a cassette, of which a run reads only the records that it needs.
//!
//! ```text
//! heading | records, in key order | pages of the index | locators | directory | footer
//! ```
//!
//! The heading is a line of text with the format's name and version. All parts but it and the
//! footer are *frames*: Borsh values, each compressed on its own by zstd with a checksum.
//!
//! The footer has a fixed size, and points to the directory. The directory lists the first key of
//! each index page, and a page lists the locations of up to [`KEYS_IN_A_PAGE`] records. So finding
//! a record reads at most one page. A *locator* lists the transactions whose hashes begin with one
//! byte, each with its block, so finding a transaction reads one locator.

use std::{
    collections::{BTreeMap, HashMap},
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    sync::Arc,
};

use alloy_primitives::B256;
use borsh::{BorshDeserialize, BorshSerialize};
use parking_lot::Mutex;

use super::record::{
    FORMAT_NAME, FORMAT_VERSION, Key, MAX_RECORD_BYTES, Record, check_version, pack, unpack,
};

const KEYS_IN_A_PAGE: usize = 1024;
const MAX_PAGES_IN_MEMORY: usize = 128;
/// The size of the footer: the directory's location, the CRC-32 of everything before the footer,
/// and an end mark.
const FOOTER_BYTES: u64 = 12 + 4 + END.len() as u64;
const END: [u8; 8] = *b"tape-end";
/// The largest file that is checked whole when it is opened, which takes a few milliseconds.
const CHECKED_AT_ONCE: u64 = 16 << 20;

/// Where a frame is in a file.
#[derive(Debug, Clone, Copy, BorshSerialize, BorshDeserialize)]
pub(super) struct FrameLocation {
    pub(super) offset: u64,
    pub(super) length: u32,
}

impl FrameLocation {
    pub(super) fn read(self, file: &mut (impl Read + Seek + ?Sized)) -> io::Result<Vec<u8>> {
        if self.length as usize > MAX_RECORD_BYTES {
            return Err(io::Error::other("a record is larger than any can be"));
        }
        let mut frame = vec![0; self.length as usize];
        file.seek(SeekFrom::Start(self.offset))?;
        file.read_exact(&mut frame)?;
        Ok(frame)
    }
}

type Page = Vec<(Key, FrameLocation)>;
/// The first eight bytes of each transaction's hash, with its block number.
type Locator = Vec<([u8; 8], u64)>;

#[derive(Debug, Default, BorshSerialize, BorshDeserialize)]
struct Directory {
    /// The first key and the location of each index page.
    pages: Vec<(Key, FrameLocation)>,
    locators: BTreeMap<u8, FrameLocation>,
}

fn heading() -> String {
    format!("{FORMAT_NAME} {FORMAT_VERSION}\n")
}

/// Whether a file that starts like this is packed.
pub(super) fn is_packed(start: &[u8]) -> bool {
    start
        .strip_prefix(FORMAT_NAME.as_bytes())
        .is_some_and(|rest| rest.starts_with(b" "))
}

fn start_of(hash: &B256) -> [u8; 8] {
    hash.first_chunk().copied().unwrap_or_default()
}

#[derive(Debug)]
pub(super) struct Packed {
    file: Mutex<File>,
    size: u64,
    checksum: u32,
    directory: Directory,
    pages: Mutex<HashMap<usize, Arc<Page>>>,
}

impl Packed {
    /// Reads the footer and the directory. `start` has the first bytes of the file.
    pub(super) fn open(mut file: File, start: &[u8]) -> io::Result<Self> {
        let line = start
            .split(|&byte| byte == b'\n')
            .next()
            .and_then(|line| str::from_utf8(line).ok());
        let version = line.and_then(|line| line.split_once(' ')?.1.parse().ok());
        check_version(version.ok_or_else(|| {
            io::Error::other("its first line is changed, as when git converts line endings")
        })?)?;
        let size = file.metadata()?.len();
        let footer = FrameLocation {
            offset: size.saturating_sub(FOOTER_BYTES),
            length: FOOTER_BYTES as u32,
        }
        .read(&mut file);
        let Ok((directory, checksum, END)) =
            footer.and_then(|footer| borsh::from_slice::<(FrameLocation, u32, [u8; 8])>(&footer))
        else {
            return Err(io::Error::other(
                "it ends early, or has something after its end",
            ));
        };
        let directory = unpack(&directory.read(&mut file)?)?;
        let packed = Self {
            file: Mutex::new(file),
            size,
            checksum,
            directory,
            pages: Mutex::default(),
        };
        if size <= CHECKED_AT_ONCE {
            packed.check()?;
        }
        Ok(packed)
    }

    /// Reads the whole file, and verifies its checksum.
    pub(super) fn check(&self) -> io::Result<()> {
        let mut file = self.file.lock();
        file.rewind()?;
        let mut summed = ChecksumWriter::new(io::sink());
        let content = (&mut *file).take(self.size - FOOTER_BYTES);
        io::copy(
            &mut io::BufReader::with_capacity(1 << 16, content),
            &mut summed,
        )?;
        if summed.hasher.finalize() == self.checksum {
            Ok(())
        } else {
            Err(io::Error::other("it does not match its checksum"))
        }
    }

    fn read(&self, location: FrameLocation) -> io::Result<Vec<u8>> {
        location.read(&mut *self.file.lock())
    }

    fn page(&self, number: usize) -> io::Result<Arc<Page>> {
        let mut pages = self.pages.lock();
        if let Some(page) = pages.get(&number) {
            return Ok(page.clone());
        }
        if pages.len() >= MAX_PAGES_IN_MEMORY {
            pages.clear();
        }
        let page = Arc::new(unpack::<Page>(&self.read(self.directory.pages[number].1)?)?);
        pages.insert(number, page.clone());
        Ok(page)
    }

    pub(super) fn find(&self, key: Key) -> io::Result<Option<FrameLocation>> {
        let Some(number) = self
            .directory
            .pages
            .partition_point(|(first, _)| *first <= key)
            .checked_sub(1)
        else {
            return Ok(None);
        };
        let page = self.page(number)?;
        Ok(page
            .binary_search_by_key(&key, |(key, _)| *key)
            .ok()
            .map(|index| page[index].1))
    }

    pub(super) fn frame(&self, key: Key) -> io::Result<Option<Vec<u8>>> {
        self.find(key)?
            .map(|location| self.read(location))
            .transpose()
    }

    pub(super) fn keys(&self) -> io::Result<Vec<Key>> {
        let mut keys = Vec::new();
        for number in 0..self.directory.pages.len() {
            keys.extend(self.page(number)?.iter().map(|(key, _)| *key));
        }
        Ok(keys)
    }

    /// The blocks with a transaction whose hash has the same first eight bytes as this one.
    pub(super) fn blocks_like(&self, hash: B256) -> io::Result<Vec<u64>> {
        let Some(&location) = self.directory.locators.get(&hash[0]) else {
            return Ok(Vec::new());
        };
        let locator: Locator = unpack(&self.read(location)?)?;
        Ok(locator
            .into_iter()
            .filter(|(start, _)| *start == start_of(&hash))
            .map(|(_, number)| number)
            .collect())
    }
}

/// Writes a packed file of these frames, which must be sorted by key.
pub(super) fn write(
    out: &mut dyn Write,
    frames: impl Iterator<Item = io::Result<(Key, Vec<u8>)>>,
) -> io::Result<()> {
    let mut out = ChecksumWriter::new(out);
    out.write_all(heading().as_bytes())?;
    let mut index = Page::new();
    let mut locators = BTreeMap::<u8, Locator>::new();
    for frame in frames {
        let (key, frame) = frame?;
        // Every frame is unpacked, so that damage in an earlier file is not copied under a new
        // checksum.
        if let Record::Block(block) = unpack(&frame)? {
            for (tx, _) in &block.transactions {
                locators
                    .entry(tx.hash[0])
                    .or_default()
                    .push((start_of(&tx.hash), block.header.number));
            }
        }
        index.push((key, out.put(&frame)?));
    }
    let mut directory = Directory::default();
    for page in index.chunks(KEYS_IN_A_PAGE) {
        directory.pages.push((page[0].0, out.put(&pack(&page)?)?));
    }
    for (byte, locator) in locators {
        directory.locators.insert(byte, out.put(&pack(&locator)?)?);
    }
    let directory = out.put(&pack(&directory)?)?;
    borsh::to_writer(out.out, &(directory, out.hasher.finalize(), END))
}

/// A writer that tracks the length and the CRC-32 of what it has written.
struct ChecksumWriter<W> {
    out: W,
    length: u64,
    hasher: crc32fast::Hasher,
}

impl<W: Write> ChecksumWriter<W> {
    fn new(out: W) -> Self {
        Self {
            out,
            length: 0,
            hasher: crc32fast::Hasher::new(),
        }
    }

    fn put(&mut self, frame: &[u8]) -> io::Result<FrameLocation> {
        let location = FrameLocation {
            offset: self.length,
            length: frame.len().try_into().map_err(io::Error::other)?,
        };
        self.write_all(frame).map(|()| location)
    }
}

impl<W: Write> Write for ChecksumWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.out.write(bytes)?;
        self.hasher.update(&bytes[..written]);
        self.length += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
