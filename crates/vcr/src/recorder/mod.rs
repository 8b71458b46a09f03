//! Recording a service's answers to a cassette.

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
    cassette::{ENVIRONMENT, FORMAT_NAME, possible_keys, request_secrets},
    journal::Journal,
    lineage::Lineages,
    methods::{changes_state, is_recordable},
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
    /// Loads the cassette that a recording to `path` starts from. It is empty if there is no file,
    /// or a damaged one that this mode may replace.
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
/// The cassette changes only in [`finish`](Self::finish). Until then answers go to `FILE.partial`,
/// from which [`RecordMode::Append`] continues after a failure or a kill.
pub struct Recorder {
    live: Arc<dyn Transport>,
    secrets: Secrets,
    path: PathBuf,
    mode: RecordMode,
    /// The cassette as it was before this recording.
    earlier: Arc<Cassette>,
    /// The answers that an unfinished recording had fetched.
    resumed: Cassette,
    recording: Mutex<Recording>,
    /// Orders reads against writes, so that each answer belongs to one state. A write waits for the
    /// reads in flight, and later reads wait for it.
    write_order: RwLock<()>,
    endpoints: tokio::sync::Mutex<Endpoints>,
}

#[derive(Default)]
struct Endpoints {
    /// The endpoints' paths, in the order of their first calls.
    used: Vec<String>,
    /// The number of those endpoints that have been asked for their chain id.
    identified: usize,
    has_write: bool,
}

#[derive(Default)]
struct Recording {
    fresh: Cassette,
    /// Answers that the client did not ask for, but may ask for on replay.
    extra: Cassette,
    environment: Option<RawJson>,
    lineages: Lineages,
    /// The last request that was answered, and how often it has been.
    latest: Option<(Request, usize)>,
    notifications: u64,
    /// The paths at which the client has asked for the newest block's number.
    polled: HashSet<String>,
    journal: Option<Journal>,
    /// The number of times that each request was answered from an existing recording.
    times_served: HashMap<Request, usize>,
    /// For each stored path, the parts that were removed because they look like API keys.
    possible_keys: HashMap<String, Vec<String>>,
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
        Self::start_with(
            live,
            secrets,
            lock,
            mode.earlier(path.as_ref())?.into(),
            mode,
        )
        .await
    }

    /// Starts recording over any transport, such as one that routes to several services. `secrets`
    /// are their API keys, and `earlier` is the content of the locked file.
    pub async fn start_with(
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
        let recording = Mutex::new(Recording {
            journal: Some(journal),
            ..Recording::default()
        });
        let recorder = Self {
            live,
            secrets,
            path,
            mode,
            earlier,
            resumed,
            recording,
            write_order: Default::default(),
            endpoints: Default::default(),
        };
        recorder.check_upstreams().await?;
        Ok(recorder)
    }

    /// Whether finishing would replace an existing file, and not only add to one.
    pub fn would_replace(&self) -> bool {
        self.mode == RecordMode::Replace && self.path.exists()
    }

    /// The path of the cassette's file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The cassette as it was before this recording.
    pub fn earlier(&self) -> &Cassette {
        &self.earlier
    }

    /// Stores what the client will need of its environment on replay. It must hold no API key.
    pub fn keep_environment(&self, environment: RawJson) {
        self.recording.lock().environment = Some(environment);
    }

    /// Whether nothing new has been recorded.
    pub fn is_empty(&self) -> bool {
        self.recording.lock().fresh.is_empty()
    }

    /// Whether a call with an effect was sent, so that the answers hold only in the recorded order.
    pub fn has_changed_state(&self) -> bool {
        self.recording.lock().has_changed_state
    }

    /// Writes the cassette and returns the number of requests in it. Later answers are not
    /// recorded.
    pub fn finish(&self) -> Result<usize, CassetteError> {
        self.finish_with(|cassette| cassette.save(&self.path))
    }

    /// Finishes as [`finish`](Self::finish) does, but lets `save` write the file.
    pub fn finish_with(
        &self,
        save: impl FnOnce(&Cassette) -> Result<(), CassetteError>,
    ) -> Result<usize, CassetteError> {
        let mut recording = self.recording.lock();
        let error = FileError::on("write", &self.path);
        let journal = recording
            .journal
            .take()
            .ok_or_else(|| error(io::Error::other("the recording has ended")))?;
        if let Some(failure) = recording.failure.take() {
            return Err(error(failure).into());
        }
        let mut cassette = std::mem::take(&mut recording.fresh);
        let mut complete = || {
            if let Some(environment) = recording.environment.take() {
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
            cassette.fill_from(&recording.extra)?;
            cassette.keep_dates_of(&self.earlier)
        };
        complete().map_err(&error)?;
        save(&cassette)?;
        journal.discard().map_err(error)?;
        Ok(cassette.len())
    }

    /// Ends the recording without touching the cassette. What was fetched stays in the journal, to
    /// be resumed.
    pub fn abandon(&self) {
        self.recording.lock().journal = None;
    }

    /// Ends the recording without touching the cassette, and deletes the journal.
    pub fn discard(&self) -> Result<(), CassetteError> {
        let journal = self.recording.lock().journal.take();
        Ok(journal
            .map_or(Ok(()), Journal::discard)
            .map_err(FileError::on("write", &self.path))?)
    }

    /// The stored answer that an appending recording gives without asking the service, so that what
    /// replayed before still does. `counts` says whether the answer goes to the client.
    fn stored_answer(&self, request: &Request, counts: bool) -> Option<Response> {
        let mut recording = self.recording.lock();
        // Effects must reach the service, and after one its earlier answers may be out of date.
        recording.has_changed_state |= request
            .rpc_method()
            .map_or_else(|| request.is_write(), changes_state);
        let is_recorded_anew = || {
            counts
                && recording
                    .fresh
                    .answer_count(request)
                    .is_ok_and(|count| count > 0)
        };
        let source = self
            .source_of(request)
            .filter(|_| !recording.has_changed_state && !is_recorded_anew())?;
        let earlier = recording
            .times_served
            .get(request)
            .copied()
            .filter(|_| counts)
            .unwrap_or(0);
        let response = source.answer(request, earlier).ok()??;
        let is_last = earlier + 1 >= source.answer_count(request).ok()?;
        // A last answer that means "not yet" or "not on this node" may have changed, so it is asked
        // again.
        let is_open = match &response {
            Response::Rpc(RpcReply::Result(result)) => result.is_null() && is_last,
            Response::Rpc(RpcReply::Error(error)) if error.is_unexplained() => is_last,
            Response::Rpc(reply) => {
                is_last && !is_recordable(request.rpc_method().unwrap_or_default(), reply)
            }
            Response::Http(_) => false,
        };
        if counts && !is_open {
            *recording.times_served.entry(request.clone()).or_default() += 1;
            recording.latest = Some((request.clone(), earlier + 1));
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
        let mut guard = self.recording.lock();
        let Recording {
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
            // The stored answers that this client was given must precede the new one on replay.
            for earlier in 0..times_served.remove(&request).unwrap_or(0) {
                let source = self.source_of(&request);
                source
                    .map_or(Ok(None), |source| source.answer(&request, earlier))?
                    .iter()
                    .try_for_each(&mut add)?;
            }
            // One endpoint may reveal another's URL and key, as a fork does in `anvil_nodeInfo`.
            add(&response.scrubbed(&self.secrets))
        };
        if let Err(error) = write() {
            failure.get_or_insert(error);
        }
    }

    /// Flushes the journal, so that what was recorded so far survives a kill.
    fn flush(&self) {
        let mut recording = self.recording.lock();
        if let Some(Err(error)) = recording.journal.as_mut().map(Journal::flush) {
            recording.failure.get_or_insert(error);
        }
    }

    fn scrubbed(&self, request: Request, path: &str, headers: &Headers) -> Request {
        if let Some((stored, lost)) = possible_keys(path, request.rpc_method().is_some()) {
            let mut recording = self.recording.lock();
            if *recording
                .possible_keys
                .entry(stored.clone())
                .or_insert_with(|| lost.clone())
                != lost
            {
                let stored = self.secrets.scrub_message(&stored);
                let clash = format!(
                    "two paths differ only in what looks like a key, and would both be {stored}; record them to two cassettes"
                );
                recording.failure.get_or_insert(io::Error::other(clash));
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

/// Whether a file that does not load is empty or a damaged cassette, and not something else that
/// the user has.
fn may_replace(path: &Path, mode: RecordMode) -> bool {
    let mut start = Vec::new();
    let mut unpacked = Vec::new();
    if File::open(path)
        .and_then(|file| file.take(1 << 18).read_to_end(&mut start))
        .is_err()
    {
        return false;
    }
    // A truncated compressed file may decompress to nothing, so it is recognised by its magic
    // number.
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
