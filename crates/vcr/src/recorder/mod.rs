mod same_chain;
mod transport;

use std::{
    collections::{HashMap, HashSet},
    fmt,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

use chaintape_core::{Headers, RawJson, RpcCall, RpcReply, Secrets, Transport, fs::FileError};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::RwLock;

use crate::{
    Cassette, CassetteError, CassetteLock, LiveTransport, Request, Response,
    accounts::split_infos,
    cassette::{ENVIRONMENT, FORMAT_NAME, doubtful_keys, request_secrets},
    journal::Journal,
    lineage::Lineages,
    methods::{changes_state, is_worth_keeping},
};

/// What a recording does with the cassette that is there.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum RecordMode {
    /// Ask the service for everything, and keep only that.
    #[default]
    Replace,
    /// Answer from the cassette, and from any unfinished recording of it, and add what they lack.
    Append,
}

impl RecordMode {
    /// The cassette that a recording to `path` starts from. It is empty if there is none, or a damaged one that this
    /// mode may replace.
    pub fn earlier(self, path: &Path) -> Result<Cassette, CassetteError> {
        match Cassette::load(path) {
            Err(CassetteError::Missing(_)) => Ok(Cassette::default()),
            Err(CassetteError::Invalid { .. }) if may_replace(path, self) => {
                Ok(Cassette::default())
            }
            loaded => loaded,
        }
    }
}

/// A transport that records what a service answers.
///
/// The cassette changes only in [`finish`](Self::finish). Until then answers go to `FILE.partial`, from which
/// [`RecordMode::Append`] continues after a failure or a kill.
pub struct Recorder {
    live: Arc<dyn Transport>,
    secrets: Secrets,
    path: PathBuf,
    mode: RecordMode,
    /// The file as it was.
    earlier: Arc<Cassette>,
    /// What an unfinished recording had fetched.
    resumed: Cassette,
    tape: Mutex<Tape>,
    /// A write waits for the reads under way, and later ones wait for it, so that each answer is of one state.
    turn: RwLock<()>,
    endpoints: tokio::sync::Mutex<Endpoints>,
}

#[derive(Default)]
struct Endpoints {
    /// Their paths, in the order of their first calls.
    used: Vec<String>,
    /// How many of them have been asked for their chain id.
    identified: usize,
    has_write: bool,
}

#[derive(Default)]
struct Tape {
    fresh: Cassette,
    /// Answers that the client did not ask for, and may on replay.
    spare: Cassette,
    environment: Option<RawJson>,
    lineages: Lineages,
    /// The last request that was answered, and how often it has been.
    latest: Option<(Request, usize)>,
    notifications: u64,
    /// The paths at which the client has asked for the newest block's number.
    polled: HashSet<String>,
    journal: Option<Journal>,
    /// How often each request was answered without asking.
    times_served: HashMap<Request, usize>,
    /// For each stored path, what was taken out of it for looking like a key.
    doubtful_keys: HashMap<String, Vec<String>>,
    has_changed_state: bool,
    failure: Option<io::Error>,
}

impl Recorder {
    /// Starts recording to `path`, which nobody else can then record to.
    pub async fn start(
        live: Arc<LiveTransport>,
        path: impl AsRef<Path>,
        mode: RecordMode,
    ) -> Result<Self, CassetteError> {
        let secrets = live.endpoint().secrets();
        let lock = CassetteLock::take(path.as_ref())?;
        Self::start_over(
            live,
            secrets,
            lock,
            mode.earlier(path.as_ref())?.into(),
            mode,
        )
        .await
    }

    /// The same over any transport, such as one that leads to several services. `secrets` are their keys, and `earlier`
    /// is what the locked file has.
    pub async fn start_over(
        live: Arc<dyn Transport>,
        secrets: Secrets,
        lock: CassetteLock,
        earlier: Arc<Cassette>,
        mode: RecordMode,
    ) -> Result<Self, CassetteError> {
        let CassetteLock {
            mut journal,
            cassette: path,
        } = lock;
        let resumed = match mode {
            RecordMode::Append => journal
                .resume()
                .map_err(FileError::on("write", journal.path()))?,
            RecordMode::Replace => {
                journal.restart();
                Cassette::default()
            }
        };
        let tape = Mutex::new(Tape {
            journal: Some(journal),
            ..Tape::default()
        });
        let (turn, endpoints) = Default::default();
        let recorder = Self {
            live,
            secrets,
            path,
            mode,
            earlier,
            resumed,
            tape,
            turn,
            endpoints,
        };
        recorder.check_upstreams().await?;
        Ok(recorder)
    }

    /// Whether it would replace a file, and not only add to one.
    pub fn would_replace(&self) -> bool {
        self.mode == RecordMode::Replace && self.path.exists()
    }

    /// The cassette's file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The cassette as it was.
    pub fn earlier(&self) -> &Cassette {
        &self.earlier
    }

    /// Keeps what the client will need of its environment on replay. It must hold no key.
    pub fn keep_environment(&self, environment: RawJson) {
        self.tape.lock().environment = Some(environment);
    }

    /// Whether nothing new has been recorded.
    pub fn is_empty(&self) -> bool {
        self.tape.lock().fresh.is_empty()
    }

    /// Whether a call with an effect was sent, so that its answers hold only in this order.
    pub fn has_changed_state(&self) -> bool {
        self.tape.lock().has_changed_state
    }

    /// Writes the cassette and returns the number of requests in it. Later answers are not recorded.
    pub fn finish(&self) -> Result<usize, CassetteError> {
        self.finish_with(|cassette| cassette.save(&self.path))
    }

    /// The same, where `save` writes the file.
    pub fn finish_with(
        &self,
        save: impl FnOnce(&Cassette) -> Result<(), CassetteError>,
    ) -> Result<usize, CassetteError> {
        let mut tape = self.tape.lock();
        let error = FileError::on("write", &self.path);
        let journal = tape
            .journal
            .take()
            .ok_or_else(|| error(io::Error::other("the recording has ended")))?;
        if let Some(failure) = tape.failure.take() {
            return Err(error(failure).into());
        }
        let mut cassette = std::mem::take(&mut tape.fresh);
        let mut complete = || {
            if let Some(environment) = tape.environment.take() {
                let request = Request::of_call(&RpcCall::new(ENVIRONMENT, json!([])))?;
                cassette.push(
                    request,
                    &Response::Rpc(RpcReply::Result(environment)),
                    now(),
                )?;
            }
            split_infos(&mut cassette)?;
            if self.mode == RecordMode::Append {
                cassette.fill_from(&self.resumed)?;
                cassette.fill_from(&self.earlier)?;
            }
            cassette.fill_from(&tape.spare)?;
            cassette.keep_dates_of(&self.earlier)
        };
        complete().map_err(&error)?;
        save(&cassette)?;
        journal.discard().map_err(error)?;
        Ok(cassette.len())
    }

    /// Ends the recording without touching the cassette. What was fetched stays, to be continued.
    pub fn abandon(&self) {
        self.tape.lock().journal = None;
    }

    /// The same, leaving nothing to continue.
    pub fn discard(&self) -> Result<(), CassetteError> {
        let journal = self.tape.lock().journal.take();
        Ok(journal
            .map_or(Ok(()), Journal::discard)
            .map_err(FileError::on("write", &self.path))?)
    }

    /// The answer that an append gives without asking, so that what replayed before still does.
    fn known(&self, request: &Request, counts: bool) -> Option<Response> {
        let mut tape = self.tape.lock();
        // Effects must reach the service, and after one, what it said before may no longer hold.
        tape.has_changed_state |= request
            .rpc_method()
            .map_or_else(|| request.is_write(), changes_state);
        let is_recorded_anew = || {
            counts
                && tape
                    .fresh
                    .answer_count(request)
                    .is_ok_and(|count| count > 0)
        };
        let source = self
            .source_of(request)
            .filter(|_| !tape.has_changed_state && !is_recorded_anew())?;
        let earlier = tape
            .times_served
            .get(request)
            .copied()
            .filter(|_| counts)
            .unwrap_or(0);
        let response = source.answer(request, earlier).ok()??;
        let is_last = earlier + 1 >= source.answer_count(request).ok()?;
        // "Not yet" and "not on this node" are worth asking again.
        let is_open = match &response {
            Response::Rpc(RpcReply::Result(result)) => result.is_null() && is_last,
            Response::Rpc(RpcReply::Error(error)) if error.is_unexplained() => is_last,
            Response::Rpc(reply) => {
                is_last && !is_worth_keeping(request.rpc_method().unwrap_or_default(), reply)
            }
            Response::Http(_) => false,
        };
        if counts && !is_open {
            *tape.times_served.entry(request.clone()).or_default() += 1;
            tape.latest = Some((request.clone(), earlier + 1));
        }
        (!is_open).then_some(response)
    }

    fn source_of(&self, request: &Request) -> Option<&Cassette> {
        let sources = [&self.resumed, &*self.earlier]
            .into_iter()
            .filter(|_| self.mode == RecordMode::Append);
        // What cannot be read is asked for again.
        sources
            .into_iter()
            .find(|source| source.answer_count(request).is_ok_and(|count| count > 0))
    }

    fn record(&self, request: Request, response: &Response) {
        let now = now();
        let mut guard = self.tape.lock();
        let Tape {
            fresh,
            journal: Some(journal),
            failure,
            times_served,
            ..
        } = &mut *guard
        else {
            return;
        };
        let mut add = |response: &Response| {
            journal.add(&request, &response.to_json(), now)?;
            fresh.push(request.clone(), response, now)
        };
        let mut write = || {
            // What this client was told from the cassette comes before the new answer.
            for earlier in 0..times_served.remove(&request).unwrap_or(0) {
                let source = self.source_of(&request);
                source
                    .map_or(Ok(None), |source| source.answer(&request, earlier))?
                    .iter()
                    .try_for_each(&mut add)?;
            }
            // One endpoint may tell another's URL, as a fork does in `anvil_nodeInfo`.
            add(&response.scrubbed(&self.secrets))
        };
        if let Err(error) = write() {
            failure.get_or_insert(error);
        }
    }

    /// Makes what was recorded so far survive a kill.
    fn flush(&self) {
        let mut tape = self.tape.lock();
        if let Some(Err(error)) = tape.journal.as_mut().map(Journal::flush) {
            tape.failure.get_or_insert(error);
        }
    }

    fn scrubbed(&self, request: Request, path: &str, headers: &Headers) -> Request {
        if let Some((stored, lost)) = doubtful_keys(path, request.rpc_method().is_some()) {
            let mut tape = self.tape.lock();
            if *tape
                .doubtful_keys
                .entry(stored.clone())
                .or_insert_with(|| lost.clone())
                != lost
            {
                let stored = self.secrets.scrub_message(&stored);
                let clash = format!(
                    "two paths differ only in what looks like a key, and would both be {stored}; record them to two cassettes"
                );
                tape.failure.get_or_insert(io::Error::other(clash));
            }
        }
        let own: Secrets = request_secrets(path, headers);
        self.without_keys(request).scrubbed(&own)
    }

    pub(crate) fn without_keys(&self, request: Request) -> Request {
        request.scrubbed(&self.secrets)
    }
}

fn now() -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default()
}

/// Whether a file that does not load is empty or a damaged cassette, and not something else that the user has.
fn may_replace(path: &Path, mode: RecordMode) -> bool {
    let mut start = Vec::new();
    let mut unpacked = Vec::new();
    if File::open(path)
        .and_then(|file| file.take(1 << 18).read_to_end(&mut start))
        .is_err()
    {
        return false;
    }
    // Of a compressed file that is cut short, little or nothing can be unpacked.
    let is_compressed = path.extension().is_some_and(|ending| ending == "zst")
        && start.starts_with(&zstd::zstd_safe::MAGICNUMBER.to_le_bytes());
    drop(zstd::Decoder::new(&start[..]).and_then(|text| text.take(256).read_to_end(&mut unpacked)));
    let text = String::from_utf8_lossy(if is_compressed {
        &unpacked
    } else {
        &start[..start.len().min(256)]
    });
    start.is_empty()
        || (mode == RecordMode::Replace && (text.is_empty() || text.contains(FORMAT_NAME)))
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recorder")
            .field("path", &self.path)
            .field("live", &self.live)
            .finish_non_exhaustive()
    }
}
