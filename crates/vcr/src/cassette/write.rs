//! Writing a cassette: sorted, one interaction on each line.

use std::{
    collections::{HashMap, HashSet},
    io::{self, BufWriter, Write},
    path::Path,
};

use chaintape_core::fs::write_atomically;
use jiff::Timestamp;

use super::{
    Answer, Cassette, CassetteError, FORMAT_NAME, FORMAT_VERSION, Request,
    bodies::{Body, Digest},
    is_compressed,
};

impl Cassette {
    /// Replaces the file at `path`, atomically. A name that ends in `.zst` is compressed.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), CassetteError> {
        let path = path.as_ref();
        Ok(write_atomically(path, |file| {
            if !is_compressed(path) {
                return self.write(file);
            }
            let mut encoder = zstd::Encoder::new(file, 6)?;
            encoder.include_checksum(true)?;
            let mut buffered = BufWriter::with_capacity(1 << 16, encoder);
            self.write(&mut buffered)?;
            buffered
                .into_inner()
                .map_err(io::IntoInnerError::into_error)?
                .finish()
                .map(drop)
        })?)
    }

    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let version = if self
            .readable_requests()
            .any(|request| request.state().is_some())
        {
            FORMAT_VERSION
        } else {
            1
        };
        write!(
            out,
            r#"{{"format":"{FORMAT_NAME}","version":{version},"interactions":["#
        )?;
        for (index, line) in self.interactions()?.enumerate() {
            write!(out, "{}\n{}", if index == 0 { "" } else { "," }, line?)?;
        }
        out.write_all(b"\n]}\n")
    }

    /// The JSON of each interaction, in the order of a file.
    pub fn interactions(&self) -> io::Result<impl Iterator<Item = io::Result<String>>> {
        let mut uses = HashMap::<Digest, u32>::new();
        for entry in self.answers.entries()? {
            for answer in without_trailing_repeats(&entry?.1) {
                if let Body::Shared(digest) = answer.body {
                    *uses.entry(digest).or_default() += 1;
                }
            }
        }
        let mut lines = LineWriter::default();
        let mut line = move |request: &Request, Answer { body, recorded_at }: &Answer| {
            let label = match body {
                Body::Shared(digest) if uses[digest] > 1 => Some(*digest),
                _ => None,
            };
            let mut text = Vec::new();
            lines.write_labelled(
                &mut text,
                request,
                &self.bodies.get(body)?.to_json(),
                label,
                *recorded_at,
            )?;
            String::from_utf8(text).map_err(io::Error::other)
        };
        Ok(self.answers.entries()?.flat_map(move |entry| match entry {
            Ok((request, answers)) => without_trailing_repeats(&answers)
                .iter()
                .map(|answer| line(&request, answer))
                .collect(),
            Err(error) => vec![Err(error)],
        }))
    }
}

/// Drops repeats of the last answer, which a replay repeats by itself.
fn without_trailing_repeats(mut answers: &[Answer]) -> &[Answer] {
    while matches!(answers, [.., before, last] if before.body == last.body) {
        answers = &answers[..answers.len() - 1];
    }
    answers
}

/// Writes interactions. A labelled response is written in full only the first time.
#[derive(Debug, Default)]
pub(crate) struct LineWriter {
    written: HashSet<Digest>,
}

impl LineWriter {
    /// Writes one interaction without knowing what follows, so every large response gets a label.
    pub(crate) fn write(
        &mut self,
        out: &mut dyn Write,
        request: &Request,
        response: &str,
        at: Timestamp,
    ) -> io::Result<()> {
        let label = match Body::of(response) {
            Body::Shared(digest) => Some(digest),
            Body::Small(_) => None,
        };
        self.write_labelled(out, request, response, label, at)
    }

    fn write_labelled(
        &mut self,
        out: &mut dyn Write,
        request: &Request,
        response: &str,
        label: Option<Digest>,
        recorded_at: Timestamp,
    ) -> io::Result<()> {
        write!(out, r#"{{"request":{},"response":"#, request.as_str())?;
        match label {
            Some(label) if self.written.insert(label) => {
                write!(out, r#"{response},"label":"{label:032x}""#)?
            }
            Some(label) => write!(out, r#"{{"same_as":"{label:032x}"}}"#)?,
            None => out.write_all(response.as_bytes())?,
        }
        write!(out, r#","recorded_at":"{recorded_at}"}}"#)
    }
}
