//! Reading YAML and JSON, and pointing at mistakes in them.

mod diagnostics;
mod reading;

use chaintape_document::{Diagnostic, Node, Source};

fn read(name: &str, text: &str) -> Result<Node, Diagnostic> {
    Source::new(name, text.into()).parse()
}

fn yaml(text: &str) -> Node {
    read("a.yaml", text).unwrap()
}
