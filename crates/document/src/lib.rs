//! YAML and JSON as people type them, and errors that point at the line.
//!
//! Every scalar stays the text that was written, so no number is rounded and no hex is taken for a number. Every
//! [`Node`] knows its place, for a [`Diagnostic`] to point at.
//!
//! ```
//! let source = chaintape_document::Source::new("bindings.yaml", "actors: [alice,\n".into());
//! assert!(source.parse().unwrap_err().to_string().starts_with("bindings.yaml:2:1: "));
//! ```

mod diagnostic;
mod json;
mod node;
mod yaml;

use std::sync::Arc;

pub use diagnostic::{Diagnostic, Place};
pub use node::{Content, Node, Source};

impl Source {
    /// Parses the text as JSON with comments if the path ends in `.json` or `.jsonc`, and otherwise
    /// as YAML.
    pub fn parse(self: &Arc<Self>) -> Result<Node, Diagnostic> {
        if self.has_extension("json") || self.has_extension("jsonc") {
            json::parse(self)
        } else {
            yaml::parse(self)
        }
    }
}
