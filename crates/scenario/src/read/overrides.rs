//! Patches that take the place of the bindings' contracts.

use std::path::{Path, PathBuf};

use chaintape_checks::{NewCode, Type};
use chaintape_contracts::locate_artifact;
use chaintape_core::text::split_call;
use chaintape_document::{Content, Diagnostic, Node, Source};

use super::operands::Reader;
use crate::model::Bindings;

/// One `--override CONTRACT=ARTIFACT`.
#[derive(Debug)]
pub(super) struct Override {
    /// A contract's name in the bindings, or an address.
    pub(super) target: String,
    pub(super) path: PathBuf,
    arguments: Option<String>,
}

impl Override {
    pub(super) fn parse(text: &str, folder: &Path) -> Result<Self, Diagnostic> {
        let error = |cause: String| Diagnostic::new("--override", cause);
        let (target, artifact) = text
            .split_once('=')
            .ok_or_else(|| error(format!("expected CONTRACT=ARTIFACT, not `{text}`")))?;
        let (name, arguments) = split_call(artifact.trim());
        let path = locate_artifact(name, folder, None).map_err(|cause| error(cause.to_string()))?;
        Ok(Self {
            target: target.trim().into(),
            path,
            arguments: arguments.map(String::from),
        })
    }

    /// Whether the bindings deploy the target, and so can deploy the patch instead, with the same
    /// arguments.
    pub(super) fn replaces_an_artifact(&self, root: &Node) -> bool {
        let contract = root
            .get("contracts")
            .and_then(|contracts| contracts.get(&self.target));
        self.arguments.is_none()
            && contract.is_some_and(|contract| contract.get("address").is_none())
    }

    pub(super) fn add_to(&self, bindings: &mut Bindings) -> Result<(), Diagnostic> {
        let node = Source::new("--override", self.target.clone()).node(
            0..self.target.len(),
            Content::Text(self.target.as_str().into()),
        );
        let target = Reader::new(bindings).typed(&node, &Type::Address)?;
        let code = NewCode::load(&self.path, self.arguments.as_deref())
            .map_err(|error| node.error(error))?;
        match bindings
            .scope
            .addresses
            .iter_mut()
            .find(|(name, _)| *name == self.target)
        {
            Some((_, known)) if !code.interface.abi.is_empty() => {
                let mut own = code.interface.clone();
                known.take().into_iter().for_each(|old| own.fill_in(old));
                *known = Some(own);
            }
            _ => bindings.scope.abis.push((None, code.interface.clone())),
        }
        bindings.overrides.push((target, code));
        Ok(())
    }
}
