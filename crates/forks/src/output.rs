//! What a process has written.

use std::collections::VecDeque;

/// The most bytes that are kept of each stream. Beyond that, the oldest are dropped.
pub const MAX_OUTPUT_BYTES: usize = 16 << 20;

/// A process's output so far.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Output {
    /// The process's standard output.
    pub stdout: Vec<u8>,
    /// The process's standard error.
    pub stderr: Vec<u8>,
    /// Whether the start of `stdout` has been dropped.
    pub is_cut: bool,
}

impl Output {
    /// The last lines of both streams, for an error message.
    pub fn tail(&self) -> String {
        let end = |stream: &[u8]| {
            let text =
                String::from_utf8_lossy(&stream[stream.len().saturating_sub(2000)..]).into_owned();
            let lines: Vec<_> = text.trim().lines().collect();
            lines[lines.len().saturating_sub(12)..].join("\n")
        };
        format!("{}\n{}", end(&self.stdout), end(&self.stderr))
            .trim()
            .to_owned()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Stream {
    bytes: VecDeque<u8>,
    dropped: usize,
}

impl Stream {
    pub(crate) fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend(bytes);
        let excess = self.bytes.len().saturating_sub(MAX_OUTPUT_BYTES);
        self.bytes.drain(..excess);
        self.dropped += excess;
    }

    pub(crate) fn is_cut(&self) -> bool {
        self.dropped > 0
    }

    /// The bytes after position `cursor`, which counts dropped bytes too. The cursor is moved to
    /// the end.
    pub(crate) fn since(&self, cursor: &mut usize) -> Vec<u8> {
        let start = cursor.saturating_sub(self.dropped);
        *cursor = self.dropped + self.bytes.len();
        self.bytes.range(start..).copied().collect()
    }
}
