//! A cassette of traffic: requests, each with its answers in order.
//!
//! The file is one JSON object with `format`, `version` and `interactions`. Each interaction is a
//! line with a canonical [`Request`], a [`Response`] and its date. Lines are sorted by request, so
//! that recording again gives a small diff. A large response that answers several requests is
//! written once with a `label`, and referred to by `same_as` afterwards. `docs/cassettes.md`
//! specifies the format.

mod bodies;
mod canonical;
mod difference;
mod index;
mod read;
mod request;
mod response;
mod write;

use std::{
    fmt, io,
    path::{Path, PathBuf},
};

use chaintape_core::{RawJson, RpcCall, fs::FileError};
use jiff::Timestamp;

use self::{
    bodies::Bodies,
    index::{Answer, Index},
};

pub use self::{
    difference::Difference,
    request::{Request, split_endpoint},
    response::Response,
};
pub(crate) use self::{
    read::LineReader,
    request::{Sendable, possible_keys, request_secrets},
    response::present,
    write::LineWriter,
};

/// The newest version of the format. A file has it if any request was recorded after or as a write,
/// and otherwise has version 1.
pub const FORMAT_VERSION: u32 = 3;
/// The pseudo-method whose answer holds what a client needs of its environment. Nobody sends it.
pub(crate) const ENVIRONMENT: &str = "chaintape_environment";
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
    WrongChain {
        path: PathBuf,
        recorded: String,
        live: String,
    },
    #[error("block {block} in {} is not the node's, as after a reorg or a restart; record it afresh, without appending", path.display())]
    OtherHistory { path: PathBuf, block: u64 },
    #[error("cannot tell whether the node has the chain of {}, so nothing is added: {cause}", path.display())]
    Unconfirmed { path: PathBuf, cause: String },
}

/// Recorded requests, each with its answers in the order that they were given.
#[derive(Default)]
pub struct Cassette {
    answers: Index,
    bodies: Bodies,
}

impl Cassette {
    /// The number of different requests.
    pub fn len(&self) -> usize {
        self.answers.len()
    }

    /// Whether nothing is recorded.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The requests, in order. Those of a large cassette come from a temporary file.
    pub fn requests(&self) -> io::Result<impl Iterator<Item = io::Result<Request>>> {
        Ok(self.answers.entries()?.map(|entry| Ok(entry?.0)))
    }

    /// The requests up to the first that cannot be read, for a search that can do without the rest.
    pub(crate) fn readable_requests(&self) -> impl Iterator<Item = Request> {
        self.requests().into_iter().flatten().map_while(Result::ok)
    }

    /// The JSON-RPC calls that came before any write.
    pub fn calls(&self) -> io::Result<impl Iterator<Item = io::Result<RpcCall>>> {
        let call = |request: Request| {
            if let Ok(Sendable::Rpc(call)) = request.to_sendable() {
                request.state().is_none().then_some(call)
            } else {
                None
            }
        };
        Ok(self
            .requests()?
            .filter_map(move |request| request.map(call).transpose()))
    }

    /// The first answer to a JSON-RPC call, if that is a result.
    pub fn result_of(&self, call: &RpcCall) -> Option<RawJson> {
        match self.answer(&Request::of_call(call).ok()?, 0).ok()?? {
            Response::Rpc(reply) => reply.into_result().ok(),
            Response::Http(_) => None,
        }
    }

    /// The value that was given to
    /// [`Recorder::keep_environment`](crate::Recorder::keep_environment).
    pub fn environment(&self) -> Option<RawJson> {
        self.result_of(&RpcCall::new(ENVIRONMENT, serde_json::json!([])))
    }

    /// How many answers `request` has.
    pub fn answer_count(&self, request: &Request) -> io::Result<usize> {
        self.answers.with(request, <[_]>::len)
    }

    /// When each answer to `request` was first seen.
    pub fn recorded_at(&self, request: &Request) -> impl Iterator<Item = Timestamp> {
        self.answers
            .with(request, <[_]>::to_vec)
            .into_iter()
            .flatten()
            .map(|answer| answer.recorded_at)
    }

    /// The answer to `request` when it has been asked `earlier` times before. The last answer
    /// repeats.
    pub fn answer(&self, request: &Request, earlier: usize) -> io::Result<Option<Response>> {
        let answer = self.answers.with(request, |answers| {
            answers.get(earlier).or(answers.last()).cloned()
        })?;
        answer
            .map(|answer| self.bodies.get(&answer.body))
            .transpose()
    }

    /// Adds an answer after those that `request` has.
    pub fn push(
        &mut self,
        request: Request,
        response: &Response,
        recorded_at: Timestamp,
    ) -> io::Result<()> {
        let body = self.bodies.put(response, &response.to_json())?;
        self.answers.push(request, Answer { body, recorded_at })
    }

    /// The recorded request that is most like `request`, and where the two first differ.
    pub fn nearest(&self, request: &Request) -> Option<(Request, Option<Difference>)> {
        let asked = request.as_str().as_bytes();
        let likeness = |recorded: &Request| {
            let text = recorded.as_str().as_bytes();
            let start = asked.iter().zip(text).take_while(|(a, b)| a == b).count();
            let end = asked[start..]
                .iter()
                .rev()
                .zip(text[start..].iter().rev())
                .take_while(|(a, b)| a == b)
                .count();
            (recorded.rpc_method() == request.rpc_method(), start + end)
        };
        let nearest = self
            .readable_requests()
            .max_by(|a, b| likeness(a).cmp(&likeness(b)).then_with(|| b.cmp(a)))?;
        let difference = Difference::first(nearest.as_str(), request.as_str(), &|_| false);
        Some((nearest, difference))
    }

    /// Drops the requests for which `keep` is false.
    pub fn retain(&mut self, mut keep: impl FnMut(&Request) -> bool) -> io::Result<()> {
        self.answers.rewrite(|request, answers| {
            answers.truncate(if keep(request) { usize::MAX } else { 0 });
            Ok(())
        })
    }

    /// Copies the requests of `older` that this cassette lacks, with their answers.
    pub(crate) fn fill_from(&mut self, older: &Self) -> io::Result<()> {
        for entry in older.answers.entries()? {
            let (request, answers) = entry?;
            if self.answers.with(&request, <[_]>::is_empty)? {
                for answer in answers {
                    self.push(
                        request.clone(),
                        &older.bodies.get(&answer.body)?,
                        answer.recorded_at,
                    )?;
                }
            }
        }
        Ok(())
    }

    /// Gives each unchanged answer its date from `older`, so that recording again leaves a small
    /// diff.
    pub(crate) fn keep_dates_of(&mut self, older: &Self) -> io::Result<()> {
        if older.is_empty() {
            return Ok(());
        }
        self.answers.rewrite(|request, answers| {
            older.answers.with(request, |older| {
                for (answer, old) in answers
                    .iter_mut()
                    .zip(older)
                    .filter(|(answer, old)| answer.body == old.body)
                {
                    answer.recorded_at = old.recorded_at;
                }
            })
        })
    }
}

impl fmt::Debug for Cassette {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cassette({} requests)", self.len())
    }
}

fn is_compressed(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("zst"))
}
