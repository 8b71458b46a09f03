//! Replaying what a node tells once: the changes of a filter, and the notifications of a subscription.
//!
//! Both are due from the state in which they were recorded, and are not lost if the client moves on first.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use chaintape_core::{Notifications, RawJson, RpcReply, TransportError};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use super::Player;
use crate::{Request, Response, notification::Notification};

/// How long a notification waits for a call that came before it in the recording, and that this run may never make.
const PATIENCE: Duration = Duration::from_secs(5);
/// ethers answers a repeated call from its own cache for 250 ms, and so would not see what a notification has changed.
const CLIENT_CACHE: Duration = Duration::from_millis(300);

#[derive(Debug, Default)]
pub(super) struct Events {
    /// For each filter, the changes of state that it has been asked up to.
    filters: Mutex<HashMap<Request, usize>>,
    queue: Mutex<Queue>,
    progress: Notify,
}

#[derive(Debug, Default)]
struct Queue {
    /// Each open subscription's path, and the changes of state that its notifications have been queued up to.
    open: HashMap<Request, (String, usize)>,
    /// By their number and subscription, with the changes of state that came before them.
    due: BTreeMap<(u64, Request), (Notification, usize)>,
    /// When the client last got an answer that will be another if it asks again.
    passing_answer: Option<Instant>,
    /// When the first notification is sent, once all that waits is the client's cache.
    held_until: Option<Instant>,
}

impl Events {
    pub(super) fn note_passing_answer(&self) {
        self.queue.lock().passing_answer = Some(Instant::now());
    }

    pub(super) fn wake(&self) {
        self.progress.notify_waiters();
    }
}

/// Closes its subscription when it is dropped.
struct Subscription<'a>(&'a Player, Request);

impl Drop for Subscription<'_> {
    fn drop(&mut self) {
        let mut queue = self.0.events.queue.lock();
        queue.open.remove(&self.1);
        queue
            .due
            .retain(|(_, subscription), _| *subscription != self.1);
        self.0.events.wake();
    }
}

impl Player {
    /// The next answer that was not given yet, in the states after `changes`. That is moved up to the state of the answer.
    fn next_event(
        &self,
        path: &str,
        request: &Request,
        changes: &mut usize,
    ) -> Option<Result<Response, TransportError>> {
        let mut lineages = self.lineages.lock();
        let lineage = lineages.at(path);
        loop {
            let key = request.after(lineage.state_after(*changes));
            if !self.is_spent(&key) {
                return self.play(&key);
            } else if *changes >= lineage.changes() {
                return None;
            }
            *changes += 1;
        }
    }

    /// What a filter has to tell. `None` if it has nothing, and was not asked in this state.
    pub(super) fn filter_changes(
        &self,
        path: &str,
        request: &Request,
    ) -> Option<Result<Response, TransportError>> {
        let nothing = Ok(Response::Rpc(RpcReply::Result(json!([]).into())));
        let mut filters = self.events.filters.lock();
        let changes = filters.entry(request.clone()).or_default();
        std::iter::from_fn(|| self.next_event(path, request, changes))
            .find(|answer| *answer != nothing)
            .or_else(|| {
                let key = request.after(self.lineages.lock().at(path).state());
                (self.cassette.answer_count(&key).ok()? > 0).then_some(nothing)
            })
    }

    /// The next notification, if it is this subscription's and may be sent.
    fn take_notification(
        &self,
        subscription: &Request,
        is_impatient: bool,
    ) -> Option<Result<RawJson, TransportError>> {
        let Queue {
            open,
            due,
            passing_answer,
            held_until,
        } = &mut *self.events.queue.lock();
        for (request, (path, changes)) in open.iter_mut() {
            while let Some(answer) = self.next_event(path, request, changes) {
                let Ok(Response::Rpc(RpcReply::Result(stored))) = answer else {
                    return answer.err().map(Err);
                };
                match stored.decode::<Notification>() {
                    Ok(next) => drop(due.insert((next.number, request.clone()), (next, *changes))),
                    Err(error) => {
                        return Some(Err(TransportError::Cassette(format!(
                            "a notification is damaged: {error}"
                        ))));
                    }
                }
            }
        }
        let first = due
            .first_entry()
            .filter(|first| first.key().1 == *subscription)?;
        let (Notification { follows, .. }, changes) = first.get();
        let has_come = |(request, times): &(RawJson, usize)| {
            Request::parse(request.as_str())
                .is_ok_and(|request| self.times_asked.lock().get(&request) >= Some(times))
        };
        let is_past = open.get(subscription).is_some_and(|(_, now)| changes < now);
        if !(is_impatient
            || is_past
            || held_until.is_some()
            || follows.as_ref().is_none_or(has_come))
        {
            return None;
        }
        *held_until = held_until.or(passing_answer.take().map(|given| given + CLIENT_CACHE));
        (is_past || held_until.is_none_or(|time| time <= Instant::now())).then(|| {
            *held_until = None;
            self.events.wake();
            Ok(first.remove().0.message)
        })
    }

    pub(super) fn notifications<'a>(&'a self, path: String, reply: &RpcReply) -> Notifications<'a> {
        let RpcReply::Result(id) = reply else {
            return stream::empty().boxed();
        };
        let Some(request) = Notification::call(&path, id) else {
            return stream::empty().boxed();
        };
        let changes = self.lineages.lock().at(&path).changes();
        self.events
            .queue
            .lock()
            .open
            .insert(request.clone(), (path, changes));
        let next = move |subscription: Subscription<'a>| async move {
            let mut is_impatient = false;
            loop {
                let progress = self.events.progress.notified();
                match self.take_notification(&subscription.1, is_impatient) {
                    Some(notification) => return Some((notification, subscription)),
                    None => {
                        let held_until = self
                            .events
                            .queue
                            .lock()
                            .held_until
                            .filter(|time| *time > Instant::now());
                        let waited =
                            timeout_at(held_until.unwrap_or(Instant::now() + PATIENCE), progress)
                                .await;
                        is_impatient = waited.is_err() && held_until.is_none();
                    }
                }
            }
        };
        stream::unfold(Subscription(self, request), next).boxed()
    }
}
