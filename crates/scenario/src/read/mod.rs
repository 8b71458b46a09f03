//! Reading scenario files and their bindings. Every name and type is checked here, before anything
//! runs.

mod accounts;
mod actions;
mod bindings;
mod cells;
mod checks;
mod contracts;
mod expectations;
mod includes;
mod matrix;
mod numbers;
mod operands;
mod overrides;
mod random;
mod steps;
mod table;

use std::{
    collections::HashMap,
    path::{Path, PathBuf, absolute},
    sync::Arc,
};

use chaintape_document::{Content, Diagnostic, Node, Source};

use self::{includes::Includes, operands::Reader, overrides::Override};
use crate::{
    Handler, Scenario,
    model::{Bindings, ForkPoint, Operation, Script},
};

const KEYS: [&str; 9] = [
    "$schema",
    "version",
    "description",
    "bindings",
    "fork",
    "matrix",
    "actions",
    "expectedFinalState",
    "random",
];
const BINDINGS_FILES: [&str; 3] = ["bindings.yaml", "bindings.yml", "bindings.json"];

/// Reads scenarios. Bindings that several of them use are read once.
#[derive(Debug, Default)]
pub struct Library {
    default_bindings: Option<PathBuf>,
    handlers: Vec<Handler>,
    overrides: Vec<Override>,
    known: HashMap<PathBuf, Arc<Bindings>>,
}

impl Library {
    /// Sets the bindings for scenarios that name none, in place of the nearest `bindings.yaml`.
    pub fn with_bindings(self, path: Option<PathBuf>) -> Self {
        Self {
            default_bindings: path,
            ..self
        }
    }

    /// Adds an action that is written in Rust.
    pub fn with_handler(mut self, handler: Handler) -> Self {
        self.handlers.push(handler);
        self
    }

    /// Runs every scenario on a patch. `text` is `CONTRACT=ARTIFACT`, where the contract is a name of the bindings or an
    /// address, and the artifact a path from `folder` or a contract's name, perhaps with its constructor's arguments.
    pub fn with_override(mut self, text: &str, folder: &Path) -> Result<Self, Diagnostic> {
        let patch = Override::parse(text, folder)?;
        if self
            .overrides
            .iter()
            .any(|known| known.target.eq_ignore_ascii_case(&patch.target))
        {
            return Err(Diagnostic::new(
                "--override",
                format_args!("{} is overridden twice", patch.target),
            ));
        }
        self.overrides.push(patch);
        Ok(self)
    }

    /// Whether a file has one of the names of bindings, so that a pattern such as `*.yaml` can
    /// leave it out.
    pub fn is_bindings(path: &Path) -> bool {
        BINDINGS_FILES.iter().any(|name| path.ends_with(name))
    }

    /// Reads a JSON, YAML or CSV file. There is one scenario for each row of its matrix.
    pub fn load(&mut self, path: impl AsRef<Path>) -> Result<Vec<Scenario>, Diagnostic> {
        let path = path.as_ref();
        self.read(&Source::read(path)?)
    }

    pub(crate) fn read(&mut self, source: &Arc<Source>) -> Result<Vec<Scenario>, Diagnostic> {
        let root = root_of(source)?;
        let bindings = self.bindings_of(&root)?;
        let mut reader = Reader {
            variables: bindings.variables.clone(),
            may_deploy: true,
            ..Reader::new(&bindings)
        };
        let cases = reader.matrix(&root)?;
        let steps = reader.steps(root.get("actions"), &mut Includes::default())?;
        if let Some(step) = steps.iter().find(|step| step.lacks_caller()) {
            return Err(step.node.error("who does this? Add a `caller`"));
        }
        let fork = root
            .get("fork")
            .map(contracts::fork_point)
            .transpose()?
            .or(bindings.fork);
        let original = bindings
            .setup
            .iter()
            .chain(&steps)
            .find(|step| matches!(step.operation, Operation::Original));
        if let Some(step) = original.filter(|_| !matches!(fork, Some(ForkPoint::Before(_)))) {
            return Err(step
                .node
                .error("`original` needs a `fork` with a `transaction`"));
        }
        if bindings.time.is_some() && matches!(fork, Some(ForkPoint::Before(_))) {
            let message = "a fork at a transaction has that block's time; move the bindings' `time` to a step";
            return Err(root.get("fork").unwrap_or(&root).error(message));
        }
        let ending = reader.ending(&root)?;
        let random = root
            .entry("random")
            .map(|node| reader.random(node))
            .transpose()?;
        if let Some(ending) = ending.as_ref().filter(|_| random.is_some()) {
            return Err(ending
                .node
                .error("random steps have no one final state; make this an invariant"));
        }
        let names = names_of(&root)?;
        let script = Arc::new(Script {
            root,
            bindings: bindings.clone(),
            fork,
            steps,
            ending,
            random,
        });
        Ok(cases
            .into_iter()
            .zip(names)
            .map(|(case, name)| Scenario {
                script: script.clone(),
                case,
                name,
            })
            .collect())
    }

    fn bindings_of(&mut self, root: &Node) -> Result<Arc<Bindings>, Diagnostic> {
        let path = match root.get("bindings") {
            Some(
                inline @ Node {
                    content: Content::Map(_),
                    ..
                },
            ) => {
                return bindings::read(inline, &self.handlers, &self.overrides).map(Arc::new);
            }
            Some(named) => named.path()?,
            None => self
                .default_bindings
                .clone()
                .or_else(|| nearest_bindings(&root.source.path))
                .ok_or_else(|| {
                    let help = "write one beside it, or name a file under `bindings`";
                    Diagnostic::new(
                        root.source.path.display(),
                        format_args!("there is no bindings.yaml here or above; {help}"),
                    )
                })?,
        };
        if let Some(known) = self.known.get(&path) {
            return Ok(known.clone());
        }
        let bindings = Arc::new(bindings::read(
            &Node::load(&path)?,
            &self.handlers,
            &self.overrides,
        )?);
        self.known.insert(path, bindings.clone());
        Ok(bindings)
    }
}

fn nearest_bindings(scenario: &Path) -> Option<PathBuf> {
    // The path is first searched as it was given, which keeps file names in messages short.
    let whole = absolute(scenario).ok()?;
    let folders = scenario
        .ancestors()
        .skip(1)
        .take_while(|_| !scenario.starts_with(".."))
        .chain(whole.ancestors().skip(1));
    folders
        .flat_map(|folder| BINDINGS_FILES.map(|name| folder.join(name)))
        .find(|path| path.is_file())
}

/// Parses a scenario file. A table becomes a scenario that includes it as its steps.
fn root_of(source: &Arc<Source>) -> Result<Node, Diagnostic> {
    if !table::is_table(source) {
        let root = source.parse()?;
        bindings::check_version(&root)?;
        return root.only(&KEYS).cloned();
    }
    let text = |text: &str| source.node(0..0, Content::Text(text.into()));
    let name = source
        .path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy();
    Ok(source.node(0..0, Content::map(vec![(text("actions"), text(&name))])?))
}

fn names_of(root: &Node) -> Result<Vec<String>, Diagnostic> {
    let stem = root
        .source
        .path
        .file_stem()
        .unwrap_or_default()
        .to_string_lossy();
    let title = root
        .get("description")
        .map_or(Ok(&*stem), Node::text)?
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    Ok(matrix::labels(root)?
        .into_iter()
        .map(|label| format!("{title}{label}"))
        .collect())
}

/// Returns the names of the scenarios in a file, without reading bindings or artifacts.
pub fn case_names(path: &Path) -> Result<Vec<String>, Diagnostic> {
    names_of(&root_of(&Source::read(path)?)?)
}
