//! Expands an entry into several tests, whose names come from the files that it points to.

use std::{path::Path, sync::Arc};

use alloy_primitives::keccak256;
use chaintape_document::{Diagnostic, Source};
use chaintape_scenario::{Library, case_names};

use super::schema::{Entry, Variant};
use crate::suite::{config_file::ConfigFile, kinds::ScenarioTest};

/// A test for each scenario of each file that the entry names.
pub(super) fn scenarios(
    file: &ConfigFile,
    root: &Path,
    entry: &mut Entry,
) -> Result<Option<Vec<Variant>>, Diagnostic> {
    let Some(pattern) = entry.scenario.take() else {
        return Ok(None);
    };
    let bindings = entry.bindings.take().map(|path| root.join(path));
    let mut variants = Vec::<Variant>::new();
    let overrides = entry.overrides.take().unwrap_or_default();
    let paths = file.glob(root, &pattern)?.into_iter();
    for path in paths.filter(|path| !Library::is_bindings(path) && Some(path) != bindings.as_ref())
    {
        let digest = keccak256(&Source::read(&path)?.text);
        for (case, name) in case_names(&path)?.into_iter().enumerate() {
            variants.push((
                format!(": {name}"),
                Arc::new(ScenarioTest {
                    file: path.clone(),
                    bindings: bindings.clone(),
                    overrides: overrides.clone(),
                    digest,
                    case,
                }),
            ));
        }
    }
    if variants.is_empty() {
        Err(file.error(pattern.span(), "no scenario matches this"))
    } else {
        Ok(Some(variants))
    }
}

/// A test for each range test of each file that the entry names.
#[cfg(feature = "protocol")]
pub(super) fn protocols(
    file: &ConfigFile,
    root: &Path,
    entry: &mut Entry,
) -> Result<Option<Vec<Variant>>, Diagnostic> {
    use chaintape_protocol::{Stage, TestFile};

    use crate::suite::kinds::ProtocolTest;

    let Some(pattern) = entry.protocol.take() else {
        return Ok(None);
    };
    let artifacts = entry.artifacts.take().map(|path| root.join(path));
    let mut variants = Vec::<Variant>::new();
    let last_stage = entry
        .stages
        .take()
        .and_then(|stages| stages.into_iter().max())
        .unwrap_or(Stage::Execute);
    for path in file.glob(root, &pattern)? {
        let own = Arc::new(TestFile::load(
            &TestFile::locate(&path, None).unwrap_or(path),
        )?);
        for test in &own.tests {
            let kind = ProtocolTest {
                file: own.clone(),
                test: test.clone(),
                artifacts: artifacts.clone(),
                last_stage,
            };
            variants.push((format!(": {} {}", own.system, test.name), Arc::new(kind)));
        }
    }
    if variants.is_empty() {
        Err(file.error(pattern.span(), "this has no tests"))
    } else {
        Ok(Some(variants))
    }
}

/// Refuses a protocol test, which must not vanish from a suite in silence.
#[cfg(not(feature = "protocol"))]
pub(super) fn protocols(
    file: &ConfigFile,
    _root: &Path,
    entry: &mut Entry,
) -> Result<Option<Vec<Variant>>, Diagnostic> {
    match &entry.protocol {
        Some(pattern) => Err(file.error(
            pattern.span(),
            "this build has no protocol tests; turn on the cargo feature `protocol`",
        )),
        None => Ok(None),
    }
}
