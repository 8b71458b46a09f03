//! The text of a follower's events, for a terminal and for alerts.

use chaintape_backtest::{FindingKind, FollowEvent, UnconfirmedFinding};

fn describe_finding(
    UnconfirmedFinding {
        finding,
        check,
        hash,
        block,
    }: &UnconfirmedFinding,
) -> String {
    let check = check.as_deref().unwrap_or_default();
    let deed = if *finding == FindingKind::EpisodeEnded {
        "was restored"
    } else {
        "broke"
    };
    format!("that `{check}` {deed} in block {block} by {hash}")
}

/// Describes an event as a label and a sentence. `None` for progress and for rows. The sentence is
/// untrusted text.
pub fn describe_event(event: &FollowEvent) -> Option<(&'static str, String)> {
    Some(match event {
        FollowEvent::EpisodeStarted { episode, .. } => (
            "BROKEN",
            format!(
                "`{}` broke in block {} by {}",
                episode.check, episode.first_block, episode.first_hash
            ),
        ),
        FollowEvent::EpisodeEnded { episode, .. } => {
            ("RESTORED", format!("`{}` {episode}", episode.check))
        }
        FollowEvent::NoVerdict {
            from_block,
            to_block,
            reason,
            ..
        } if from_block == to_block => ("NO VERDICT", format!("block {from_block}: {reason}")),
        FollowEvent::NoVerdict {
            from_block,
            to_block,
            reason,
            ..
        } => (
            "NO VERDICT",
            format!("blocks {from_block} to {to_block}: {reason}"),
        ),
        FollowEvent::Reorg { from_block } => (
            "REORG",
            format!("the chain has changed, so all from block {from_block} on is checked again"),
        ),
        FollowEvent::Confirmed(finding) if finding.check.is_some() => (
            "CONFIRMED",
            format!("the new chain shows too {}", describe_finding(finding)),
        ),
        FollowEvent::Withdrawn(finding) if finding.check.is_some() => (
            "WITHDRAWN",
            format!(
                "after a reorg, it is no longer so {}",
                describe_finding(finding)
            ),
        ),
        FollowEvent::Standing {
            check,
            open: Some(episode),
        } => ("BROKEN", format!("on the new chain, `{check}` {episode}")),
        FollowEvent::Standing { check, open: None } => {
            ("RESTORED", format!("on the new chain, `{check}` holds"))
        }
        _ => return None,
    })
}

/// The alerts to send for an event. An episode that ended before following began gets none.
pub fn alerts_for(event: &FollowEvent) -> Vec<String> {
    let own = || describe_event(event).map(|(label, text)| format!("{label} {text}"));
    match event {
        FollowEvent::EpisodeStarted {
            is_live: true,
            reason,
            ..
        } => Vec::from_iter(own().map(|text| format!("{text}\n{reason}"))),
        FollowEvent::EpisodeEnded { is_live: true, .. }
        | FollowEvent::NoVerdict { is_new: true, .. }
        | FollowEvent::Standing { .. }
        | FollowEvent::Withdrawn(_) => Vec::from_iter(own()),
        FollowEvent::RangeFinished { open, .. } => open
            .iter()
            .map(|episode| format!("BROKEN `{}` {episode}", episode.check))
            .collect(),
        _ => Vec::new(),
    }
}
