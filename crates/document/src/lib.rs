//! Parses YAML and JSON files that people write, and reports errors that point at the line.
//!
//! Every scalar stays the text that was written, so no number is rounded and no address is taken
//! for a number. Every [`Node`] knows its location, for a [`Diagnostic`] to point at.
//!
//! # Read values
//!
//! [`Node::load`] reads a file, and [`Source`] wraps text that is in memory. A path that ends in
//! `.json` or `.jsonc` is parsed as JSON with comments, and any other as YAML.
//!
//! ```
//! use chaintape_document::Source;
//!
//! let text = "slot: 0x00ff\nblocks: 10_000\nactors: [alice, bob]\n";
//! let root = Source::new("test.yaml", text.into()).parse()?;
//! assert_eq!(root.need("slot")?.text()?, "0x00ff");
//! assert_eq!(root.need("blocks")?.number()?, 10_000);
//! assert_eq!(root.items_of("actors").len(), 2);
//! # Ok::<(), chaintape_document::Diagnostic>(())
//! ```
//!
//! # Report an error
//!
//! Syntax errors and the accessors' errors carry their location. [`Node::error`] makes one for a
//! rule of your own.
//!
//! ```
//! use chaintape_document::Source;
//!
//! let root = Source::new("test.yaml", "name: vault\nblokcs: 10\n".into()).parse()?;
//! let error = root.only(&["name", "blocks"]).unwrap_err();
//! assert_eq!(
//!     error.to_string(),
//!     "test.yaml:2:1: unknown key `blokcs`; did you mean `blocks`?
//!   | blokcs: 10
//!   | ^^^^^^"
//! );
//! # Ok::<(), chaintape_document::Diagnostic>(())
//! ```
//!
//! # Cargo features
//!
//! This crate has none.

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
