//! Reads `.env` files as Foundry does.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

/// A folder with one of these is a project's root.
const MARKERS: [&str; 4] = ["foundry.toml", "chaintape.toml", "package.json", ".git"];

/// Returns the variables in the `.env` of the project's root and in that of `folder`. The root's
/// take precedence.
pub(crate) fn variables_for(folder: &Path) -> BTreeMap<String, String> {
    let folder = folder.join(".").canonicalize().unwrap_or_default();
    let root = MARKERS.iter().find_map(|marker| {
        let mut within_the_checkout = folder.ancestors().scan(false, |has_left, folder| {
            (!std::mem::replace(has_left, folder.join(".git").exists())).then_some(folder)
        });
        within_the_checkout.find(|folder| folder.join(marker).exists())
    });
    let files: Vec<PathBuf> = root
        .into_iter()
        .chain([&*folder])
        .map(|folder| folder.join(".env"))
        .collect();
    // Of two lines for one variable Foundry takes the first, and Node the last.
    let is_for_node = root.is_some_and(|root| {
        root.join("package.json").exists() && !root.join("foundry.toml").exists()
    });
    let mut variables = BTreeMap::new();
    for bytes in files.iter().filter_map(|file| fs::read(file).ok()) {
        let text = String::from_utf8_lossy(&bytes)
            .trim_start_matches('\u{feff}')
            .replace("=`", "='")
            .replace("`\n", "'\n");
        let parse = |text: &str| Vec::from_iter(dotenvy::from_read_iter(text.as_bytes()).flatten());
        let mut pairs = parse(&text);
        if is_for_node {
            pairs.reverse();
        }
        // Foundry stops at an unclosed quote, but Node reads on, so URLs after it must be found
        // too.
        pairs.extend(
            text.lines()
                .flat_map(parse)
                .filter(|(_, value)| value.contains("://")),
        );
        for (name, value) in pairs {
            variables.entry(name).or_insert(value);
        }
    }
    variables
}

/// Adds to the environment those variables of the project's `.env` that it lacks. Call it before any thread is started.
pub fn load_dotenv() {
    for (name, value) in variables_for(Path::new(""))
        .into_iter()
        .filter(|(_, value)| !value.contains('\0'))
    {
        // Only dotenvy can set a variable without unsafe code, and it takes only text.
        let quoted = value
            .replace('\\', r"\\")
            .replace('"', r#"\""#)
            .replace('$', r"\$")
            .replace('\n', r"\n");
        drop(dotenvy::from_read(
            format!("{name}=\"{quoted}\"").as_bytes(),
        ));
    }
}

#[test]
fn what_node_reads_is_seen_past_a_stray_quote_or_byte() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("package.json"), "{}").unwrap();
    fs::write(
        folder.path().join(".env"),
        b"# caf\xe9\nA=\nA=http://a\nB=`http://b`\nNOTE=Bob's key\nC=http://c\n",
    )
    .unwrap();
    let variables = variables_for(folder.path());
    assert_eq!(
        ["A", "B", "C"].map(|name| &variables[name]),
        ["http://a", "http://b", "http://c"]
    );
}
