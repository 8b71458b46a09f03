//! A source file, and the tree of values parsed from it.

use std::{
    collections::HashSet,
    fmt,
    ops::Range,
    path::{Path, PathBuf},
    str::FromStr,
    sync::Arc,
};

use chaintape_core::{fs::read_text, text::suggest};

use crate::Diagnostic;

const MAX_BYTES: usize = 8 << 20;
pub(crate) const MAX_NESTING: usize = 32;

/// The text of a file.
#[derive(Debug)]
pub struct Source {
    /// The file's path.
    pub path: PathBuf,
    /// The file's content.
    pub text: String,
    newlines: Vec<usize>,
}

impl Source {
    /// Wraps text as if it had been read from `path`.
    pub fn new(path: impl Into<PathBuf>, text: String) -> Arc<Self> {
        let newlines = text.match_indices('\n').map(|(at, _)| at).collect();
        Arc::new(Self {
            path: path.into(),
            text,
            newlines,
        })
    }

    /// Reads a file of up to 8 MiB.
    pub fn read(path: &Path) -> Result<Arc<Self>, Diagnostic> {
        let error = |cause: &dyn fmt::Display| {
            Diagnostic::new(path.display(), format_args!("cannot read it: {cause}"))
        };
        let text = read_text(path).map_err(|failure| error(&failure.cause))?;
        if text.len() > MAX_BYTES {
            Err(error(&"it is larger than 8 MiB"))
        } else {
            Ok(Self::new(path, text))
        }
    }

    /// Whether the path has this extension, ignoring case.
    pub fn has_extension(&self, extension: &str) -> bool {
        self.path
            .extension()
            .is_some_and(|own| own.eq_ignore_ascii_case(extension))
    }

    /// Creates an error that points at this byte range.
    pub fn error(&self, span: Range<usize>, message: impl fmt::Display) -> Diagnostic {
        Diagnostic::in_keyless_text(self.path.display(), message, &self.text, span)
    }

    /// Creates a node that spans this byte range.
    pub fn node(self: &Arc<Self>, span: Range<usize>, content: Content) -> Node {
        Node {
            source: self.clone(),
            span,
            content,
        }
    }

    pub(crate) fn too_deep(&self, span: Range<usize>) -> Diagnostic {
        self.error(
            span,
            format_args!("this is nested more than {MAX_NESTING} deep"),
        )
    }
}

/// The value of a [`Node`].
#[derive(Debug, Clone)]
pub enum Content {
    /// A null or an empty value.
    Null,
    /// A string, a number or a boolean, exactly as it was written.
    Text(Arc<str>),
    /// A list of items.
    List(Arc<[Node]>),
    /// Keys with their values, in order.
    Map(Arc<[(Node, Node)]>),
}

impl Content {
    /// Creates a map. A duplicate key is an error, since one value would be lost.
    pub fn map(entries: Vec<(Node, Node)>) -> Result<Self, Diagnostic> {
        let mut seen = HashSet::new();
        for (key, _) in &entries {
            if !seen.insert(key.text()?) {
                return Err(key.error(format_args!("`{}` is given twice", key.text()?)));
            }
        }
        Ok(Self::Map(entries.into()))
    }
}

/// A value in a file, with its location. It is cheap to clone.
#[derive(Clone)]
pub struct Node {
    /// The file that the node comes from.
    pub source: Arc<Source>,
    span: Range<usize>,
    /// The node's value.
    pub content: Content,
}

impl Node {
    /// Reads a YAML or JSON file.
    pub fn load(path: &Path) -> Result<Self, Diagnostic> {
        Source::read(path)?.parse()
    }

    /// Creates a node with the same location and other content.
    pub fn with(&self, content: Content) -> Self {
        Self {
            content,
            ..self.clone()
        }
    }

    /// Creates an error that points at this node.
    pub fn error(&self, message: impl fmt::Display) -> Diagnostic {
        self.source.error(self.span.clone(), message)
    }

    /// Creates an error that points at a byte range of the node's text. It points at the whole node
    /// if the file spells the text differently, as with escapes.
    pub fn error_within(&self, within: Range<usize>, message: impl fmt::Display) -> Diagnostic {
        let offset = self
            .text()
            .ok()
            .and_then(|text| self.source.text.get(self.span.clone())?.find(text));
        let exact = offset
            .map(|offset| self.span.start + offset)
            .map(|start| start + within.start..start + within.end);
        self.source.error(
            exact
                .or_else(|| self.within_block(within))
                .unwrap_or(self.span.clone()),
            message,
        )
    }

    /// Locates a byte range of the node's text in the file, for a block scalar whose whitespace was
    /// folded.
    fn within_block(&self, within: Range<usize>) -> Option<Range<usize>> {
        let text = self.text().ok()?;
        let file = &self.source.text;
        let first = self.span.start
            + file
                .get(self.span.start..)?
                .find(text.split_whitespace().next()?)?;
        let is_visible = |&(_, letter): &(usize, char)| !letter.is_whitespace();
        let pairs = text
            .char_indices()
            .filter(is_visible)
            .zip(file[first..].char_indices().filter(is_visible));
        let same = pairs.take_while(|((_, own), (_, written))| own == written);
        let mut places = same
            .filter(|((at, _), _)| within.contains(at))
            .map(|(_, written)| written);
        let start = places.next()?;
        let (end, last) = places.last().unwrap_or(start);
        Some(first + start.0..first + end + last.len_utf8())
    }

    /// The node's location, as `file:line`.
    pub fn place(&self) -> String {
        let line = self
            .source
            .newlines
            .partition_point(|&newline| newline < self.span.start)
            + 1;
        format!("{}:{line}", self.source.path.display())
    }

    /// The YAML comment that follows the node on its line, or else the comment lines just above it.
    pub fn comment(&self) -> Option<String> {
        let before = self.source.text.get(..self.span.start)?;
        let after = self.source.text.get(self.span.end..)?;
        let words = |line: &str| Some(line.trim().strip_prefix('#')?.trim().to_owned());
        let mut above: Vec<_> = before.rsplit('\n').skip(1).map_while(words).collect();
        above.reverse();
        after
            .lines()
            .next()
            .and_then(words)
            .or(Some(above.join(" ")))
            .filter(|comment| !comment.is_empty())
    }

    fn expected(&self, what: &str) -> Diagnostic {
        let found = match self.content {
            Content::Null => "nothing",
            Content::Text(_) => "a single value",
            Content::List(_) => "a list",
            Content::Map(_) => "keys with values",
        };
        self.error(format_args!("expected {what}, but found {found}"))
    }

    /// The node's text. Fails unless the node is a scalar.
    pub fn text(&self) -> Result<&str, Diagnostic> {
        if let Content::Text(text) = &self.content {
            Ok(text)
        } else {
            Err(self.expected("a value"))
        }
    }

    /// Parses the node's text as a `T`. `what` describes the expected value in an error.
    pub fn parse<T: FromStr>(&self, what: &str) -> Result<T, Diagnostic> {
        self.text()?
            .trim()
            .parse()
            .map_err(|_| self.error(format_args!("expected {what}")))
    }

    /// Parses the node as an unsigned integer, which may contain underscores.
    pub fn number(&self) -> Result<u64, Diagnostic> {
        self.text()?
            .trim()
            .replace('_', "")
            .parse()
            .map_err(|_| self.error("expected a whole number below 2^64, in digits"))
    }

    /// Parses the node as `true` or `false`, ignoring case.
    pub fn truth(&self) -> Result<bool, Diagnostic> {
        self.text()?
            .trim()
            .to_ascii_lowercase()
            .parse()
            .map_err(|_| self.error("expected `true` or `false`"))
    }

    /// Resolves the node's text as a path, relative to its file's folder.
    pub fn path(&self) -> Result<PathBuf, Diagnostic> {
        Ok(self
            .source
            .path
            .parent()
            .unwrap_or(Path::new(""))
            .join(self.text()?))
    }

    /// The node as a list. A null is an empty list, and any other value is a list of one.
    pub fn items(&self) -> &[Self] {
        match &self.content {
            Content::Null => &[],
            Content::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// The node's keys and values. A null is an empty map.
    pub fn entries(&self) -> Result<&[(Self, Self)], Diagnostic> {
        match &self.content {
            Content::Null => Ok(&[]),
            Content::Map(entries) => Ok(entries),
            _ => Err(self.expected("keys with values")),
        }
    }

    /// Returns an error for each key that is not in `known`.
    pub fn unknown_keys(
        &self,
        known: &[&str],
    ) -> Result<impl Iterator<Item = Diagnostic>, Diagnostic> {
        Ok(self.entries()?.iter().filter_map(move |(key, _)| {
            let name = key.text().ok().filter(|name| !known.contains(name))?;
            Some(key.error(format_args!("unknown key `{name}`{}", suggest(name, known))))
        }))
    }

    /// Returns the node, or an error if it has a key that is not in `known`.
    pub fn only(&self, known: &[&str]) -> Result<&Self, Diagnostic> {
        self.unknown_keys(known)?.next().map_or(Ok(self), Err)
    }

    /// The value of a key, even if that is null.
    pub fn entry(&self, name: &str) -> Option<&Self> {
        let Content::Map(entries) = &self.content else {
            return None;
        };
        entries
            .iter()
            .find(|(key, _)| matches!(&key.content, Content::Text(text) if **text == *name))
            .map(|entry| &entry.1)
    }

    /// The value of a key, unless it is absent or null.
    pub fn get(&self, name: &str) -> Option<&Self> {
        self.entry(name)
            .filter(|value| !matches!(value.content, Content::Null))
    }

    /// The value of a required key.
    pub fn need(&self, name: &str) -> Result<&Self, Diagnostic> {
        self.entries()?;
        self.get(name)
            .ok_or_else(|| self.error(format_args!("`{name}` is missing here")))
    }

    /// The [`items`](Self::items) under an optional key.
    pub fn items_of(&self, name: &str) -> &[Self] {
        self.get(name).map_or(&[], Self::items)
    }

    /// The [`entries`](Self::entries) under an optional key.
    pub fn entries_of(&self, name: &str) -> Result<&[(Self, Self)], Diagnostic> {
        self.get(name).map_or(Ok(&[]), Self::entries)
    }
}

/// Displays as one line of JSON, which is also valid YAML. Every scalar is a string.
impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.content {
            Content::Null => f.write_str("null"),
            Content::Text(text) => write!(f, "{}", serde_json::Value::from(&**text)),
            Content::List(items) => write!(
                f,
                "[{}]",
                items
                    .iter()
                    .map(Self::to_string)
                    .collect::<Vec<_>>()
                    .join(", ")
            ),
            Content::Map(entries) => {
                let entries: Vec<_> = entries
                    .iter()
                    .map(|(key, value)| format!("{key}: {value}"))
                    .collect();
                write!(f, "{{{}}}", entries.join(", "))
            }
        }
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Node({})", self.place())
    }
}
