//! Parses one YAML document, with anchors and merge keys.

use std::{collections::HashMap, ops::Range, sync::Arc};

use saphyr_parser::{Event, Parser, ScalarStyle, StrInput};

use crate::{
    Diagnostic,
    node::{Content, MAX_NESTING, Node, Source},
};

/// The limit on values with aliases expanded, which stops a small file from growing to any size.
const MAX_NODES: usize = 1_000_000;

struct Reader<'a> {
    source: &'a Arc<Source>,
    events: Parser<'a, StrInput<'a>>,
    /// The byte offset of each character, unless the text is ASCII. The parser counts in
    /// characters.
    starts: Option<Vec<usize>>,
    /// Each anchored node, with the number of nodes in it and its height.
    anchors: HashMap<usize, (Node, usize, usize)>,
    nodes: usize,
    deepest: usize,
}

pub(super) fn parse(source: &Arc<Source>) -> Result<Node, Diagnostic> {
    parse_strictly(source).or_else(|error| {
        // Most YAML parsers accept a closing bracket that is indented no deeper than its key, so
        // people write it there.
        let indented = |line: &str| {
            format!(
                "{}{line}",
                if line.trim_start().starts_with([']', '}']) {
                    "  "
                } else {
                    ""
                }
            )
        };
        let at_fault = error
            .place
            .as_ref()
            .and_then(|place| source.text.lines().nth(place.line - 1));
        if at_fault.is_none_or(|line| indented(line) == line) {
            return Err(error);
        }
        parse_strictly(&Source::new(
            &source.path,
            source.text.split_inclusive('\n').map(indented).collect(),
        ))
    })
}

fn parse_strictly(source: &Arc<Source>) -> Result<Node, Diagnostic> {
    let text = &source.text;
    let starts = (!text.is_ascii()).then(|| text.char_indices().map(|(at, _)| at).collect());
    let mut reader = Reader {
        source,
        events: Parser::new_from_str(text),
        starts,
        anchors: HashMap::new(),
        nodes: 0,
        deepest: 0,
    };
    let mut root = source.node(0..0, Content::Null);
    loop {
        match reader.next()? {
            (Event::StreamEnd, _) => return Ok(root),
            (Event::DocumentStart(_), span) => match (&root.content, reader.node(0)?) {
                (Content::Null, Some(node)) => root = node,
                (
                    _,
                    Some(Node {
                        content: Content::Null,
                        ..
                    })
                    | None,
                ) => {}
                _ => {
                    return Err(source.error(
                        span,
                        "a second document starts here; give it a file of its own",
                    ));
                }
            },
            _ => {}
        }
    }
}

impl<'a> Reader<'a> {
    fn byte(&self, character: usize) -> usize {
        let end = self.source.text.len();
        self.starts.as_ref().map_or(character.min(end), |starts| {
            starts.get(character).copied().unwrap_or(end)
        })
    }

    fn next(&mut self) -> Result<(Event<'a>, Range<usize>), Diagnostic> {
        match self.events.next_event() {
            Some(Ok((event, span))) => Ok((
                event,
                self.byte(span.start.index())..self.byte(span.end.index()),
            )),
            Some(Err(error)) => {
                let at = self.byte(error.marker().index());
                let help = "check the indentation, and put a value with signs such as `:`, `>` or \
                    `,` in quotes";
                Err(self
                    .source
                    .error(at..at, format_args!("{}; {help}", error.info())))
            }
            None => Ok((Event::StreamEnd, 0..0)),
        }
    }

    fn children(&mut self, depth: usize) -> Result<Vec<Node>, Diagnostic> {
        std::iter::from_fn(|| self.node(depth + 1).transpose()).collect()
    }

    /// Parses the next value. Returns `None` at the end of a list or map.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, Diagnostic> {
        let (event, span) = self.next()?;
        let nodes_before = self.nodes;
        let deepest_outside = std::mem::replace(&mut self.deepest, depth);
        self.nodes += 1;
        let (content, anchor) = match event {
            _ if depth > MAX_NESTING => return Err(self.source.too_deep(span)),
            _ if self.nodes > MAX_NODES => {
                return Err(self.source.error(
                    span,
                    format_args!("the file has more than {MAX_NODES} values"),
                ));
            }
            // `!paused()` would be read as a tag on an empty value.
            Event::Scalar(.., Some(tag))
            | Event::SequenceStart(_, Some(tag))
            | Event::MappingStart(_, Some(tag))
                if !tag.is_yaml_core_schema() =>
            {
                return Err(self.source.error(
                    span,
                    "YAML reads a leading `!` as a tag; put the value in quotes",
                ));
            }
            Event::Scalar(text, ScalarStyle::Plain, anchor, _)
                if ["", "~", "null", "Null", "NULL"].contains(&&*text) =>
            {
                (Content::Null, anchor)
            }
            Event::Scalar(text, _, anchor, _) => (Content::Text(text.into()), anchor),
            Event::SequenceStart(anchor, _) => {
                (Content::List(self.children(depth)?.into()), anchor)
            }
            Event::MappingStart(anchor, _) => (merged(&self.children(depth)?)?, anchor),
            Event::Alias(anchor) => {
                let circular = || {
                    self.source
                        .error(span.clone(), "this alias is inside what it names")
                };
                let (node, nodes, height) = self.anchors.get(&anchor).ok_or_else(circular)?;
                if depth + height > MAX_NESTING {
                    return Err(self.source.too_deep(span));
                }
                self.nodes += nodes;
                self.deepest = deepest_outside.max(depth + height);
                return Ok(Some(node.clone()));
            }
            _ => {
                self.deepest = deepest_outside;
                return Ok(None);
            }
        };
        let node = self.source.node(span, content);
        if anchor != 0 {
            self.anchors.insert(
                anchor,
                (
                    node.clone(),
                    self.nodes - nodes_before,
                    self.deepest - depth,
                ),
            );
        }
        self.deepest = self.deepest.max(deepest_outside);
        Ok(Some(node))
    }
}

/// Builds a map from alternating keys and values. The map's own keys override those that `<<`
/// merges in.
fn merged(children: &[Node]) -> Result<Content, Diagnostic> {
    let mut entries = Vec::new();
    let mut inherited = Vec::new();
    for [key, value] in children.as_chunks().0 {
        if key.text()? == "<<" {
            value
                .items()
                .iter()
                .try_for_each(|map| map.entries().map(|more| inherited.extend(more)))?;
        } else {
            entries.push((key.clone(), value.clone()));
        }
    }
    if !inherited.is_empty() {
        let mut seen: std::collections::HashSet<_> = children
            .iter()
            .step_by(2)
            .map(Node::text)
            .collect::<Result<_, _>>()?;
        entries.extend(
            inherited
                .into_iter()
                .filter(|(key, _)| key.text().is_ok_and(|key| seen.insert(key)))
                .cloned(),
        );
    }
    Content::map(entries)
}
