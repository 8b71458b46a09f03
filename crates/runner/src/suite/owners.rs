//! `TESTOWNERS.json`, which assigns tests to products.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use chaintape_document::Diagnostic;
use serde::Deserialize;

use crate::{TestSpec, suite::config_file::ConfigFile, values::Pattern};

/// Which product owns which tests.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct Owners(
    #[serde(with = "serde_with::rust::maps_duplicate_key_is_error")] BTreeMap<String, Product>,
);

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Product {
    tags: Vec<String>,
    path_patterns: Vec<Pattern>,
}

impl Owners {
    /// The owner of the tests that no product claims.
    pub const DEFAULT: &str = "default";

    pub(crate) fn find(root: &Path, beside_the_configuration: &Path) -> Result<Self, Diagnostic> {
        let path = [root, beside_the_configuration]
            .map(|folder| folder.join("TESTOWNERS.json"))
            .into_iter()
            .find(|path| path.exists());
        path.map_or(Ok(Self::default()), |path| {
            ConfigFile::read(root, &path)?.parse_json()
        })
    }

    /// The names of the products.
    pub fn products(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// Returns each product and tag that the file pairs, where no test has that tag.
    pub(crate) fn idle_tags<'a>(
        &'a self,
        in_use: &'a BTreeSet<&str>,
    ) -> impl Iterator<Item = (&'a String, &'a String)> {
        let tags = self
            .0
            .iter()
            .flat_map(|(name, product)| product.tags.iter().map(move |tag| (name, tag)));
        tags.filter(|(_, tag)| !in_use.contains(tag.as_str()))
    }

    /// Returns each product that has one of the test's tags, or a pattern that matches its file.
    pub fn of(&self, test: &TestSpec) -> Vec<String> {
        let owns = |product: &Product| {
            product.tags.iter().any(|tag| test.tags.contains(tag))
                || product
                    .path_patterns
                    .iter()
                    .any(|pattern| pattern.0.is_match(&test.file))
        };
        self.0
            .iter()
            .filter(|(_, product)| owns(product))
            .map(|(name, _)| name.clone())
            .collect()
    }
}
