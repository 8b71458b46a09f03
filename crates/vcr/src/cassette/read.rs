//! Reading a cassette as a stream, one interaction at a time.

use std::{
    collections::HashMap,
    fmt,
    fs::File,
    io::{self, Read},
    path::Path,
};

use chaintape_core::{ItemBudget, RawJson, fs::FileError, read_large_json};
use jiff::Timestamp;
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use super::{
    Answer, Cassette, CassetteError, FORMAT_NAME, FORMAT_VERSION, Request, Response, bodies::Body,
    canonical::minified, is_compressed,
};

/// The version of cassettes that hold a chain's history, and traffic only beside that.
const WITH_HISTORY: u32 = 2;
const HOLDS_HISTORY: &str =
    "version 2 holds a chain's history, which this reader of traffic leaves to chaintape-runner";

impl Cassette {
    /// Reads the file at `path`. A name that ends in `.zst` is decompressed.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, CassetteError> {
        let path = path.as_ref();
        let file = File::open(path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => CassetteError::Missing(path.to_owned()),
            _ => FileError::on("read", path)(error).into(),
        })?;
        let size = file.metadata().map_or(0, |metadata| metadata.len());
        let result = match is_compressed(path) {
            true => zstd::Decoder::new(file)
                .map_err(serde_json::Error::io)
                .and_then(|mut reader| read(&mut reader, size)),
            false => read(&mut &file, size),
        };
        result.map_err(|error| {
            let cause = if error.is_eof() {
                format!("it ends early ({error})")
            } else {
                error.to_string()
            };
            CassetteError::Invalid {
                path: path.to_owned(),
                cause,
            }
        })
    }

    /// Reads the [interactions](Self::interactions) that the file at `path` holds among other
    /// things.
    pub fn from_interactions<E: fmt::Display>(
        path: &Path,
        interactions: impl Iterator<Item = Result<RawJson, E>>,
    ) -> Result<Self, CassetteError> {
        let mut lines = LineReader::default();
        for interaction in interactions {
            let read = interaction
                .map_err(|error| error.to_string())
                .and_then(|json| lines.read(json.as_str().as_bytes()));
            read.map_err(|cause| CassetteError::Invalid {
                path: path.to_owned(),
                cause,
            })?;
        }
        Ok(lines.cassette)
    }
}

fn read(source: &mut dyn Read, likely_size: u64) -> serde_json::Result<Cassette> {
    let mut start = [0; FORMAT_NAME.len()];
    let length = source.read(&mut start).map_err(serde_json::Error::io)?;
    if start == FORMAT_NAME.as_bytes() {
        return Err(Error::custom(HOLDS_HISTORY));
    }
    let mut lines = LineReader::default();
    let budget = ItemBudget::default();
    read_large_json(
        &mut start[..length].chain(source),
        likely_size,
        &budget,
        Document {
            lines: &mut lines,
            budget: &budget,
        },
    )?;
    Ok(lines.cassette)
}

#[derive(Deserialize)]
struct Line {
    request: Box<RawValue>,
    response: Box<RawValue>,
    label: Option<String>,
    recorded_at: Timestamp,
}

/// Collects interactions into a cassette.
#[derive(Debug, Default)]
pub(crate) struct LineReader {
    pub(crate) cassette: Cassette,
    labels: HashMap<String, Body>,
}

impl LineReader {
    pub(crate) fn read(&mut self, line: &[u8]) -> Result<(), String> {
        self.add(serde_json::from_slice(line).map_err(|error| error.to_string())?)
    }

    fn add(&mut self, line: Line) -> Result<(), String> {
        // serde's position is within the value and not the file, so it would only confuse.
        let cause = |error: serde_json::Error| {
            error
                .to_string()
                .split(" at line ")
                .next()
                .unwrap_or_default()
                .to_owned()
        };
        let request = Request::parse(line.request.get()).map_err(cause)?;
        let response = minified(line.response.get());
        let body = match response
            .strip_prefix(r#"{"same_as":""#)
            .and_then(|rest| rest.strip_suffix(r#""}"#))
        {
            Some(label) => self
                .labels
                .get(label)
                .cloned()
                .ok_or_else(|| format!("no earlier response has the label {label}"))?,
            None => {
                let parsed = Response::parse(&response).map_err(cause)?;
                if matches!(parsed, Response::Rpc(_)) != request.rpc_method().is_some() {
                    return Err("a JSON-RPC request needs `result` or `error`, and any other needs `status`".into());
                }
                self.cassette
                    .bodies
                    .put(&parsed, &response)
                    .map_err(|error| error.to_string())?
            }
        };
        if let Some(label) = line.label {
            self.labels.insert(label, body.clone());
        }
        self.cassette
            .answers
            .push(
                request,
                Answer {
                    body,
                    recorded_at: line.recorded_at,
                },
            )
            .map_err(|error| error.to_string())
    }
}

struct Document<'a> {
    lines: &'a mut LineReader,
    budget: &'a ItemBudget,
}

impl<'de> Visitor<'de> for Document<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with `format`, `version` and `interactions`")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let mut missing = vec!["format", "version", "interactions"];
        while let Some(key) = map.next_key::<String>()? {
            missing.retain(|name| *name != key);
            match key.as_str() {
                "format" => match map.next_value::<String>()? {
                    name if name == FORMAT_NAME => {}
                    _ => return Err(Error::custom(format!("`format` is not \"{FORMAT_NAME}\""))),
                },
                "version" => match map.next_value::<u32>()? {
                    1 | FORMAT_VERSION => {}
                    WITH_HISTORY => return Err(Error::custom(HOLDS_HISTORY)),
                    version => {
                        return Err(Error::custom(format!(
                            "this chaintape reads format versions up to {FORMAT_VERSION}; upgrade it to read version {version}"
                        )));
                    }
                },
                "interactions" => map.next_value_seed(Interactions {
                    lines: self.lines,
                    budget: self.budget,
                })?,
                _ => map.next_value::<IgnoredAny>().map(drop)?,
            }
        }
        missing
            .first()
            .map_or(Ok(()), |name| Err(Error::missing_field(name)))
    }
}

struct Interactions<'a> {
    lines: &'a mut LineReader,
    budget: &'a ItemBudget,
}

impl<'de> DeserializeSeed<'de> for Interactions<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for Interactions<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of interactions")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while let Some(line) = list.next_element()? {
            self.lines.add(line).map_err(Error::custom)?;
            self.budget.renew();
        }
        Ok(())
    }
}
