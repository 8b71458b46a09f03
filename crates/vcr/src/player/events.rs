//! Replaying events that a node delivers once: the changes of a filter, and the notifications of a
//! subscription.
//!
//! An event becomes due in the [state](crate::lineage) in which it was recorded, and stays due if
//! the client moves on to a later state first. Notifications are sent in their recorded order. Each
//! waits for the call that preceded it in the recording, but no longer than
//! [`MAX_NOTIFICATION_WAIT`].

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

/// How long a notification waits for a call that came before it in the recording, and that this run
/// may never make.
const MAX_NOTIFICATION_WAIT: Duration = Duration::from_secs(5);
/// How long a notification is held after an answer that will change. ethers caches a repeated call
/// for 250 ms, and would otherwise not see what the notification announces.
const CLIENT_CACHE: Duration = Duration::from_millis(300);

#[derive(Debug, Default)]
pub(super) struct Events {
    /// For each filter, the number of state changes up to which its events have been delivered.
    filters: Mutex<HashMap<Request, usize>>,
    queue: Mutex<Queue>,
    progress: Notify,
}

#[derive(Debug, Default)]
struct Queue {
    /// For each open subscription, its path and the number of state changes up to which its
    /// notifications are queued.
    open: HashMap<Request, (String, usize)>,
    /// The queued notifications, by sequence number and subscription, each with the number of state
    /// changes before it.
    due: BTreeMap<(u64, Request), (Notification, usize)>,
    /// The last time that the client got an answer which would differ if it asked again.
    last_changing_answer: Option<Instant>,
    /// The time at which the first notification is sent, if only the client's cache holds it back.
    held_until: Option<Instant>,
}

impl Events {
    pub(super) fn note_changing_answer(&self) {
        self.queue.lock().last_changing_answer = Some(Instant::now());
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
    /// The next undelivered answer in the states from `changes` on. `changes` is advanced to the
    /// state of that answer.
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
            if !self.is_exhausted(&key) {
                return self.play(&key);
            } else if *changes >= lineage.changes() {
                return None;
            }
            *changes += 1;
        }
    }

    /// The answer to `eth_getFilterChanges`. It is `None` if no change is due and the call was not
    /// recorded in the current state.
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
        has_timed_out: bool,
    ) -> Option<Result<RawJson, TransportError>> {
        let Queue {
            open,
            due,
            last_changing_answer,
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
        if !(has_timed_out
            || is_past
            || held_until.is_some()
            || follows.as_ref().is_none_or(has_come))
        {
            return None;
        }
        *held_until = held_until.or(last_changing_answer
            .take()
            .map(|given| given + CLIENT_CACHE));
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
            let mut has_timed_out = false;
            loop {
                let progress = self.events.progress.notified();
                match self.take_notification(&subscription.1, has_timed_out) {
                    Some(notification) => return Some((notification, subscription)),
                    None => {
                        let held_until = self
                            .events
                            .queue
                            .lock()
                            .held_until
                            .filter(|time| *time > Instant::now());
                        let waited = timeout_at(
                            held_until.unwrap_or(Instant::now() + MAX_NOTIFICATION_WAIT),
                            progress,
                        )
                        .await;
                        has_timed_out = waited.is_err() && held_until.is_none();
                    }
                }
            }
        };
        stream::unfold(Subscription(self, request), next).boxed()
    }
}
