//! What salvage found and did, in words for the operator.

use std::fmt;
use std::ops::Range;

use warren_core::metadata::QueueRecord;
use warren_core::policy::kind_name;
use warren_core::queue::QueueKind;

/// What became of one queue.
#[derive(Debug)]
pub struct Fate {
    pub vhost: String,
    pub name: String,
    pub kind: QueueKind,
    pub saved: u64,
    /// A stream's offsets, or the places from 1 in a queue's order of priority and age.
    pub lost: Vec<Range<u64>>,
    /// Set if the log may have lost records of the queue: how many messages the damaged bytes seem to hold.
    pub log_loss: Option<u64>,
    /// The messages that only a file still had.
    pub regained: u64,
    /// The damage to such files, which may have cost more.
    pub stray_damage: Vec<String>,
    /// The messages from a backup that would have pushed others out.
    pub unrestored: u64,
    /// Acks have been left out.
    pub may_repeat: bool,
    pub renumbered_from: Option<u64>,
    /// The queue's name and settings are lost, and `name` is made up.
    pub is_nameless: bool,
}

impl Fate {
    pub(super) fn of(record: &QueueRecord) -> Self {
        Self {
            vhost: record.vhost.to_string(),
            name: record.name.to_string(),
            kind: record.kind,
            saved: 0,
            lost: Vec::new(),
            log_loss: None,
            regained: 0,
            stray_damage: Vec::new(),
            unrestored: 0,
            may_repeat: false,
            renumbered_from: None,
            is_nameless: false,
        }
    }

    pub(super) fn note_lost(&mut self, places: Range<u64>) {
        let start = self.lost.pop_if(|last| last.end == places.start).map_or(places.start, |last| last.start);
        self.lost.push(start..places.end);
    }

    pub fn lost_count(&self) -> u64 {
        self.lost.iter().map(|range| range.end - range.start).sum()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Healthy,
    /// The node is whole again, in its own cluster.
    Repaired,
    /// The directory is a cluster of its own.
    Detached,
    /// The node has forgotten something that its peers count on, and nothing was changed.
    Refused,
    /// An earlier salvage has been finished, which reported this.
    Finished(String),
    /// The same, in a dry run.
    Unfinished,
}

#[derive(Debug)]
pub struct Report {
    pub verdict: Verdict,
    /// What the kept files' names begin with, unless nothing was changed.
    pub kept_as: Option<String>,
    pub damage: Vec<String>,
    /// What became of the users and the topology.
    pub notes: Vec<String>,
    /// The queues that damage has touched, or with [`Verdict::Refused`] and [`Verdict::Detached`] all.
    pub queues: Vec<Fate>,
}

impl Report {
    pub(super) fn new(verdict: Verdict) -> Self {
        Self { verdict, kept_as: None, damage: Vec::new(), notes: Vec::new(), queues: Vec::new() }
    }

    fn advise_member(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "This node may have forgotten data or votes that its peers count on, so it cannot rejoin them."
        )?;
        let only_here = self.queues.iter().filter(|it| it.kind == QueueKind::Classic && it.saved > 0);
        match only_here.map(|it| format!("{:?} in vhost {:?}", it.name, it.vhost)).collect::<Vec<_>>() {
            names if names.is_empty() => writeln!(f, "No classic queue has messages here.")?,
            names => writeln!(f, "These classic queues' messages exist ONLY here: {}.", names.join(", "))?,
        }
        let mut steps = vec![
            "Move this directory elsewhere. Do not delete it.",
            "Start the node, under the same name, on an empty directory. Its peers refill its quorum queues \
             and streams. Its classic queues start empty.",
            "Run `warren salvage --detach` on the moved directory, which makes it a cluster of its own.",
            "Serve the moved directory alone, on other ports, and publish its classic queues' messages to \
             the cluster.",
        ];
        if self.verdict == Verdict::Detached {
            steps.remove(2);
        }
        (1..).zip(steps).try_for_each(|(number, step)| writeln!(f, "  {number}. {step}"))
    }
}

impl fmt::Display for Fate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { vhost, name, saved, regained, .. } = self;
        let (kind, lost) = (kind_name(self.kind), self.lost_count());
        let more = if self.log_loss.is_some() { ", and perhaps more" } else { "" };
        writeln!(f, "  {name:?} in vhost {vhost:?} ({kind}): {saved} saved, {lost} lost{more}")?;
        if self.is_nameless {
            writeln!(f, "    its own name, arguments and bindings are lost")?;
        }
        if lost > 0 {
            let show = |range: &Range<u64>| match range.end - 1 {
                last if last == range.start => last.to_string(),
                last => format!("{}-{last}", range.start),
            };
            let what = if self.kind == QueueKind::Stream { "offsets" } else { "places from the head" };
            writeln!(f, "    lost at {what}: {}", self.lost.iter().map(show).collect::<Vec<_>>().join(", "))?;
        }
        match self.log_loss {
            Some(0) => writeln!(f, "    the lost part of the log may have held some of its messages")?,
            Some(seen) => writeln!(f, "    the lost part of the log seems to hold {seen} of its messages")?,
            None => {}
        }
        if *regained > 0 {
            writeln!(f, "    {regained} that the log had lost were found in its files")?;
        }
        self.stray_damage.iter().try_for_each(|it| writeln!(f, "    not all could be read there: {it}"))?;
        if let count @ 1.. = self.unrestored {
            writeln!(
                f,
                "    up to {count} from a backup do not fit its length limit: run the restore again"
            )?;
        }
        if self.may_repeat || self.log_loss.is_some() {
            f.write_str(match self.kind {
                QueueKind::Stream => "    stored offsets and publishers' last ids may be older, or gone\n",
                _ => "    messages that were acked or purged may come again\n",
            })?;
        }
        self.renumbered_from.iter().try_for_each(|offset| {
            writeln!(f, "    from offset {offset} on, messages may have lower offsets than before")
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.verdict {
            Verdict::Healthy => return writeln!(f, "Nothing is damaged, and nothing was changed."),
            Verdict::Finished(report) => return write!(f, "Finished the salvage that broke off.\n{report}"),
            Verdict::Unfinished => return writeln!(f, "A salvage broke off: run it again to finish it."),
            Verdict::Repaired | Verdict::Detached | Verdict::Refused => {}
        }
        writeln!(f, "Damage:")?;
        self.damage.iter().try_for_each(|damage| writeln!(f, "  {damage}"))?;
        self.notes.iter().try_for_each(|note| writeln!(f, "{note}"))?;
        writeln!(f, "{}", if self.queues.is_empty() { "No queue has lost a message." } else { "Queues:" })?;
        self.queues.iter().try_for_each(|fate| write!(f, "{fate}"))?;
        if self.verdict != Verdict::Repaired {
            self.advise_member(f)?;
        }
        match (&self.kept_as, &self.verdict) {
            (Some(prefix), _) => {
                writeln!(
                    f,
                    "The directory can be served. The old files are kept as {prefix}*: delete them when you wish."
                )
            }
            (None, Verdict::Refused) => writeln!(f, "Nothing was changed."),
            (None, _) => writeln!(f, "Nothing was changed. Run this again without --dry-run to salvage."),
        }
    }
}
