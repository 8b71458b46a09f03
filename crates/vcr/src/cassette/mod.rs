//! Requests and their answers, as `docs/cassettes.md` describes them.

mod bodies;
mod canonical;
mod difference;
mod read;
mod request;
mod response;
mod write;

use std::{
    collections::HashMap,
    fmt, io,
    path::{Path, PathBuf},
};

use chaintape_core::fs::FileError;
use jiff::Timestamp;

use self::bodies::{Bodies, Body};
pub use self::{difference::Difference, request::Request, response::Response};
pub(crate) use self::{
    read::LineReader,
    request::{Sendable, request_secrets},
    write::LineWriter,
};

/// The version of the format that this release writes. It reads every version up to this one.
pub const FORMAT_VERSION: u32 = 1;
pub(crate) const FORMAT_NAME: &str = "chaintape-cassette";

/// The largest body of a request or response.
pub(crate) const MAX_BODY_BYTES: usize = 256 << 20;

/// Why a cassette cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what each field is")]
pub enum CassetteError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("there is no cassette at {}", .0.display())]
    Missing(PathBuf),
    #[error("{} is not a valid cassette: {cause}", path.display())]
    Invalid { path: PathBuf, cause: String },
    #[error("another process is recording {}; wait for it, or record to another file", .0.display())]
    Locked(PathBuf),
    #[error("{} was recorded on chain {recorded}, but the node is on chain {live}", path.display())]
    WrongChain { path: PathBuf, recorded: String, live: String },
    #[error("block {block} in {} is not the node's, as after a reorg or a restart; record it afresh, without appending", path.display())]
    OtherHistory { path: PathBuf, block: u64 },
}

/// Recorded requests, each with its answers in the order that they were given.
#[derive(Default)]
pub struct Cassette {
    answers: HashMap<Request, Vec<Answer>>,
    bodies: Bodies,
}

#[derive(Debug, Clone)]
struct Answer {
    body: Body,
    recorded_at: Timestamp,
}

impl Cassette {
    /// The number of different requests.
    pub fn len(&self) -> usize {
        self.answers.len()
    }

    /// Whether nothing is recorded.
    pub fn is_empty(&self) -> bool {
        self.answers.is_empty()
    }

    /// The requests, in no order.
    pub fn requests(&self) -> impl Iterator<Item = &Request> {
        self.answers.keys()
    }

    /// How many answers `request` has.
    pub fn answer_count(&self, request: &Request) -> usize {
        self.answers.get(request).map_or(0, Vec::len)
    }

    /// When each answer to `request` was first seen.
    pub fn recorded_at(&self, request: &Request) -> impl Iterator<Item = Timestamp> {
        self.answers.get(request).into_iter().flatten().map(|answer| answer.recorded_at)
    }

    /// What `request` is answered with when it has been asked `earlier` times before. The last answer repeats.
    pub fn answer(&self, request: &Request, earlier: usize) -> io::Result<Option<Response>> {
        let answer = self.answers.get(request).and_then(|answers| answers.get(earlier).or(answers.last()));
        answer.map(|answer| Ok(Response::parse(&self.bodies.get(&answer.body)?)?)).transpose()
    }

    /// Adds an answer after those that `request` has.
    pub fn push(&mut self, request: Request, response: &Response, recorded_at: Timestamp) -> io::Result<()> {
        self.push_json(request, &response.to_json(), recorded_at)
    }

    pub(crate) fn push_json(&mut self, request: Request, response: &str, recorded_at: Timestamp) -> io::Result<()> {
        let body = self.bodies.put(response)?;
        self.push_body(request, body, recorded_at);
        Ok(())
    }

    fn push_body(&mut self, request: Request, body: Body, recorded_at: Timestamp) {
        self.answers.entry(request).or_insert_with(|| Vec::with_capacity(1)).push(Answer { body, recorded_at });
    }

    /// The recorded request that is most like `request`, and where the two first differ.
    pub fn nearest(&self, request: &Request) -> Option<(&Request, Option<Difference>)> {
        let asked = request.as_str().as_bytes();
        let likeness = |recorded: &&Request| {
            let text = recorded.as_str().as_bytes();
            let start = asked.iter().zip(text).take_while(|(a, b)| a == b).count();
            let end = asked[start..].iter().rev().zip(text[start..].iter().rev()).take_while(|(a, b)| a == b).count();
            (recorded.rpc_method() == request.rpc_method(), start + end)
        };
        let nearest = self.requests().max_by(|a, b| likeness(a).cmp(&likeness(b)).then_with(|| b.cmp(a)))?;
        Some((nearest, Difference::first(nearest.as_str(), request.as_str(), &|_| false)))
    }

    /// Drops the requests for which `keep` is false.
    pub fn retain(&mut self, mut keep: impl FnMut(&Request) -> bool) {
        self.answers.retain(|request, _| keep(request));
    }

    /// Takes over the requests of `older` that this cassette lacks.
    pub(crate) fn fill_from(&mut self, older: &Self) -> io::Result<()> {
        for (request, answers) in &older.answers {
            if !self.answers.contains_key(request) {
                for answer in answers {
                    self.push_json(request.clone(), &older.bodies.get(&answer.body)?, answer.recorded_at)?;
                }
            }
        }
        Ok(())
    }

    /// Gives each answer that `older` has too its date from there, so that recording again leaves a quiet diff.
    pub(crate) fn keep_dates_of(&mut self, older: &Self) {
        for (request, answers) in &mut self.answers {
            let older = older.answers.get(request).map_or(&[][..], Vec::as_slice);
            for (answer, old) in answers.iter_mut().zip(older).filter(|(answer, old)| answer.body == old.body) {
                answer.recorded_at = old.recorded_at;
            }
        }
    }
}

impl fmt::Debug for Cassette {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cassette({} requests)", self.len())
    }
}

fn is_compressed(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("zst"))
}
