//! The committed file of test durations, by which every machine splits a suite in the same way.

use std::{collections::BTreeMap, path::Path};

use chaintape_core::fs::{FileError, write_atomically};
use chaintape_document::Diagnostic;
use serde::{Deserialize, Serialize};

use crate::suite::config_file::ConfigFile;

const VERSION: u32 = 1;

/// The recorded duration and memory of each test.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Records {
    version: u32,
    /// The records, by the test's name.
    pub tests: BTreeMap<String, Record>,
}

/// The recorded duration and memory of one test.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Record {
    /// The mean duration.
    pub milliseconds: u64,
    /// The peak memory in bytes, or 0 if it is unknown.
    #[serde(default)]
    pub peak_memory: u64,
}

impl Default for Records {
    fn default() -> Self {
        Self {
            version: VERSION,
            tests: BTreeMap::new(),
        }
    }
}

impl Records {
    /// Reads a records file.
    pub fn load(path: &Path) -> Result<Self, Diagnostic> {
        let records: Self = ConfigFile::read(Path::new(""), path)?.parse_json()?;
        let too_new = || {
            Diagnostic::new(
                path.display(),
                format_args!("upgrade chaintape to read version {}", records.version),
            )
        };
        if records.version == VERSION {
            Ok(records)
        } else {
            Err(too_new())
        }
    }

    /// Replaces the file, atomically.
    pub fn save(&self, path: &Path) -> Result<(), FileError> {
        write_atomically(path, |out| {
            serde_json::to_writer_pretty(&mut *out, self)?;
            writeln!(out)
        })
    }

    /// Returns a test's record. A test without one is taken to last a second.
    pub fn of(&self, name: &str) -> Record {
        self.tests.get(name).copied().unwrap_or(Record {
            milliseconds: 1000,
            peak_memory: 0,
        })
    }
}
