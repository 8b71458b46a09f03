//! `.env` files, as Foundry reads them.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

/// A folder with one of these is a project's root.
const MARKERS: [&str; 4] = ["foundry.toml", "chaintape.toml", "package.json", ".git"];

/// The variables in the `.env` of the project's root and of the folder itself, in that order of rank.
pub(crate) fn variables_for(folder: &Path) -> BTreeMap<String, String> {
    let folder = folder.join(".").canonicalize().unwrap_or_default();
    let root = MARKERS.iter().find_map(|marker| {
        let mut within_the_checkout = folder.ancestors().scan(false, |has_left, folder| {
            (!std::mem::replace(has_left, folder.join(".git").exists())).then_some(folder)
        });
        within_the_checkout.find(|folder| folder.join(marker).exists())
    });
    let files: Vec<PathBuf> = root.into_iter().chain([&*folder]).map(|folder| folder.join(".env")).collect();
    let mut variables = BTreeMap::new();
    for text in files.iter().filter_map(|file| fs::read_to_string(file).ok()) {
        // Foundry stops at a line that it cannot parse. Hardhat goes on, and what it then finds must not stay unseen.
        for (name, value) in dotenvy::from_read_iter(text.trim_start_matches('\u{feff}').as_bytes()).flatten() {
            variables.entry(name).or_insert(value);
        }
    }
    variables
}

/// Adds to the environment those variables of the project's `.env` that it lacks. Call it before any thread is started.
pub fn load_dotenv() {
    for (name, value) in variables_for(Path::new("")).into_iter().filter(|(_, value)| !value.contains('\0')) {
        // Only dotenvy can set a variable without unsafe code, and it takes only text.
        let quoted = value.replace('\\', r"\\").replace('"', r#"\""#).replace('$', r"\$").replace('\n', r"\n");
        drop(dotenvy::from_read(format!("{name}=\"{quoted}\"").as_bytes()));
    }
}
