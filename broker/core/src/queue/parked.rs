//! Messages that have left their cursor and wait in the order of a key: delayed ones, and returned ones.
//!
//! There may be millions, so they are packed. A *bundle* has its first message whole, and of the others only
//! the steps from each to the next; their facts come from the store again when their turn nears. Messages
//! that failed together take one step, and others about seven bytes each.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize, Serializer};

use super::{Facts, History, Item, MessageId, MessageStore};
use crate::codec;
use crate::ids::Millis;

/// So many messages that are each a bundle by themselves become one bundle.
const BUNDLE: usize = if cfg!(test) { 4 } else { 2_048 };

/// A key is a number, and perhaps the id of its message.
pub(super) trait Key: Ord + Copy {
    fn rank(self) -> u64;
    fn of(rank: u64, id: MessageId) -> Self;
}

impl Key for u64 {
    fn rank(self) -> u64 {
        self
    }

    fn of(rank: u64, _: MessageId) -> Self {
        rank
    }
}

impl Key for (Millis, MessageId) {
    fn rank(self) -> u64 {
        self.0
    }

    fn of(rank: u64, id: MessageId) -> Self {
        (rank, id)
    }
}

/// Stands for `count` messages with one history, each as far from the one before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Step {
    count: u16,
    rank: u64,
    id: i64,
    history: History,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Steps {
    current: Step,
    /// Encoded, one after another.
    later: Bytes,
}

/// A message by its rank, its id and its history.
type Packed = (u64, MessageId, History);

impl Steps {
    /// From one message through the `later` ones, whose ranks rise.
    fn through(mut before: (u64, MessageId), later: impl Iterator<Item = Packed>) -> Option<Box<Self>> {
        let mut steps = Vec::<Step>::new();
        for (rank, id, history) in later {
            let (rank_before, id_before) = std::mem::replace(&mut before, (rank, id));
            let step =
                Step { count: 1, rank: rank - rank_before, id: id.wrapping_sub(id_before) as i64, history };
            match steps.last_mut() {
                Some(last) if Step { count: 1, ..*last } == step && last.count < u16::MAX => last.count += 1,
                _ => steps.push(step),
            }
        }
        let (&current, later) = steps.split_first()?;
        let later: Box<[u8]> = later.iter().flat_map(codec::encode).collect();
        Some(Box::new(Self { current, later: later.into() }))
    }

    fn next_run(&mut self) -> Option<Step> {
        self.refill()?;
        Some(Step { count: std::mem::take(&mut self.current.count), ..self.current })
    }

    fn next_message(&mut self) -> Option<Step> {
        self.refill()?;
        self.current.count -= 1;
        Some(self.current)
    }

    fn refill(&mut self) -> Option<()> {
        while self.current.count == 0 {
            let mut rest = &self.later[..];
            self.current = codec::decode_next(&mut rest).ok()?;
            self.later.advance(self.later.len() - rest.len());
        }
        Some(())
    }
}

/// Without `rest`, this is encoded as an [`Item`] is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Bundle {
    id: MessageId,
    facts: Facts,
    history: History,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rest: Option<Box<Steps>>,
}

impl Bundle {
    fn first(&self) -> Item {
        Item { id: self.id, facts: self.facts, history: self.history }
    }

    fn messages(&self, first_rank: u64) -> impl Iterator<Item = Packed> + use<> {
        let mut steps = self.rest.as_deref().cloned();
        std::iter::successors(Some((first_rank, self.id, self.history)), move |&(rank, id, _)| {
            let step = steps.as_mut()?.next_message()?;
            Some((rank.wrapping_add(step.rank), id.wrapping_add_signed(step.id), step.history))
        })
    }

    /// Each step after the first message, with the id that it starts from.
    fn runs(&self) -> impl Iterator<Item = (MessageId, Step)> {
        let (mut steps, mut id) = (self.rest.as_deref().cloned(), self.id);
        std::iter::from_fn(move || {
            let step = steps.as_mut()?.next_run()?;
            let next = id.wrapping_add_signed(step.id.wrapping_mul(step.count.into()));
            Some((std::mem::replace(&mut id, next), step))
        })
    }
}

/// Bundles may overlap. Each is kept under the key of its first message, so the first bundle has the first of all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "BTreeMap<K, Bundle>", bound = "K: Key + Deserialize<'de>")]
pub(super) struct Parked<K> {
    bundles: BTreeMap<K, Bundle>,
    /// How many bundles have no `rest`.
    loose: usize,
}

impl<K: Key> From<BTreeMap<K, Bundle>> for Parked<K> {
    fn from(bundles: BTreeMap<K, Bundle>) -> Self {
        Self { loose: bundles.values().filter(|bundle| bundle.rest.is_none()).count(), bundles }
    }
}

impl<K: Serialize> Serialize for Parked<K> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.bundles.serialize(serializer)
    }
}

impl<K: Key> Parked<K> {
    /// The message stays whole until [`Self::pack`].
    pub fn insert(&mut self, key: K, Item { id, facts, history }: Item) {
        self.loose += 1;
        self.bundles.insert(key, Bundle { id, facts, history, rest: None });
    }

    /// Makes a bundle, if there is enough for one.
    pub fn pack(&mut self) {
        if self.loose < BUNDLE {
            return;
        }
        let mut loose = self.bundles.extract_if(.., |_, bundle| bundle.rest.is_none());
        let Some((first_key, first)) = loose.next() else { return };
        let rest = Steps::through(
            (first_key.rank(), first.id),
            loose.map(|(key, it)| (key.rank(), it.id, it.history)),
        );
        self.loose = usize::from(rest.is_none());
        self.bundles.insert(first_key, Bundle { rest, ..first });
    }

    pub fn first(&self) -> Option<(K, Item)> {
        self.bundles.first_key_value().map(|(&key, bundle)| (key, bundle.first()))
    }

    pub fn pop_first<S: MessageStore>(&mut self, store: &mut S) -> Result<Option<Item>, S::Error> {
        let Some((key, bundle)) = self.bundles.pop_first() else { return Ok(None) };
        let (item, mut rest) = (bundle.first(), bundle.rest);
        self.loose -= usize::from(rest.is_none());
        if let Some(Step { rank, id, history, .. }) = rest.as_mut().and_then(|steps| steps.next_message()) {
            let id = item.id.wrapping_add_signed(id);
            let next = Bundle { id, facts: store.facts(id)?, history, rest };
            self.bundles.insert(K::of(key.rank().wrapping_add(rank), id), next);
        }
        Ok(Some(item))
    }

    /// Takes out those of these messages that are here.
    pub fn extract<S: MessageStore>(
        &mut self,
        ids: &BTreeSet<MessageId>,
        store: &mut S,
    ) -> Result<Vec<Item>, S::Error> {
        let is_wanted = |(_, id, _): &Packed| ids.contains(id);
        let is_affected = |key: &K, bundle: &mut Bundle| bundle.messages(key.rank()).any(|it| is_wanted(&it));
        let mut items = Vec::new();
        for (key, bundle) in self.bundles.extract_if(.., is_affected).collect::<Vec<_>>() {
            self.loose -= usize::from(bundle.rest.is_none());
            for (_, id, history) in bundle.messages(key.rank()).filter(is_wanted) {
                items.push(Item { id, facts: store.facts(id)?, history });
            }
            let mut kept = bundle.messages(key.rank()).filter(|it| !is_wanted(it));
            if let Some((rank, id, history)) = kept.next() {
                let rest = Steps::through((rank, id), kept);
                self.loose += usize::from(rest.is_none());
                self.bundles.insert(K::of(rank, id), Bundle { id, facts: store.facts(id)?, history, rest });
            }
        }
        Ok(items)
    }

    /// Takes out the messages that are not packed, in order.
    pub fn take_loose(&mut self) -> Vec<Item> {
        self.loose = 0;
        self.bundles.extract_if(.., |_, bundle| bundle.rest.is_none()).map(|(_, it)| it.first()).collect()
    }

    /// Every message, in no particular order.
    pub fn histories(&self) -> impl Iterator<Item = (MessageId, History)> {
        self.bundles.values().flat_map(|bundle| {
            let later = bundle.runs().flat_map(|(before, step)| {
                (1..=step.count).map(move |nth| (step.id_after(before, nth), step.history))
            });
            [(bundle.id, bundle.history)].into_iter().chain(later)
        })
    }

    /// The same, with neighbours together.
    pub fn ids(&self) -> impl Iterator<Item = Range<MessageId>> {
        self.bundles.values().flat_map(|bundle| {
            let later = bundle.runs().flat_map(|(before, step)| {
                let (ranges, length) = if step.id == 1 { (1, step.count) } else { (step.count, 1) };
                let firsts = (1..=ranges).map(move |nth| step.id_after(before, nth));
                firsts.map(move |first| first..first.saturating_add(length.into()))
            });
            [bundle.first().ids()].into_iter().chain(later)
        })
    }
}

impl Step {
    fn id_after(self, before: MessageId, steps: u16) -> MessageId {
        before.wrapping_add_signed(self.id.wrapping_mul(steps.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::Message;
    use crate::queue::LiveSet;

    /// Facts that follow from the id.
    struct Derived;

    impl MessageStore for Derived {
        type Error = std::convert::Infallible;

        fn insert(&mut self, _: MessageId, _: Facts, _: Message) {}
        fn facts(&mut self, id: MessageId) -> Result<Facts, Self::Error> {
            Ok(Facts { body_size: id as u32, ..Facts::default() })
        }
        fn release(&mut self, _: Range<MessageId>) {}
    }

    fn item(id: MessageId, failures: u32) -> Item {
        let history = History { redelivered: true, returns: failures, failures };
        Item { id, facts: Derived.facts(id).unwrap(), history }
    }

    #[test]
    fn behaves_as_an_ordered_map_through_packing_and_saving() {
        let mut random = fastrand::Rng::with_seed(3);
        let (mut parked, mut model) = (Parked::<(Millis, MessageId)>::default(), BTreeMap::new());
        for serial in 0..3_000 {
            let (lane, failures) = (u64::from(random.u8(..9) == 0) << 62, u32::from(random.u8(..9) == 0));
            let (due, id) = (serial / 7 + 50 * u64::from(failures), lane + serial + serial / 11);
            parked.insert((due, id), item(id, failures));
            model.insert((due, id), item(id, failures));
            if random.u8(..6) == 0 {
                parked.pack();
            }
            while random.u8(..5) < 2 {
                assert_eq!(parked.first(), model.first_key_value().map(|(&key, &item)| (key, item)));
                assert_eq!(parked.pop_first(&mut Derived), Ok(model.pop_first().map(|(_, item)| item)));
            }
            if serial % 50 == 0 {
                let ids: BTreeSet<_> =
                    model.keys().map(|&(_, id)| id).filter(|_| random.u8(..20) == 0).collect();
                let (Ok(mut taken), mut expected) = (parked.extract(&ids, &mut Derived), Vec::new());
                expected.extend(model.extract_if(.., |(_, id), _| ids.contains(id)).map(|(_, item)| item));
                [&mut taken, &mut expected].into_iter().for_each(|items| items.sort_by_key(|item| item.id));
                assert_eq!(taken, expected);
            }
            if serial % 100 == 0 {
                assert_eq!(parked, codec::decode(&codec::encode(&parked)).unwrap());
                let histories: BTreeMap<_, _> = parked.histories().collect();
                assert_eq!(histories, model.values().map(|it| (it.id, it.history)).collect());
                assert_eq!(parked.ids().collect::<LiveSet>(), model.values().map(Item::ids).collect());
            }
        }
    }

    #[test]
    fn a_map_of_whole_items_has_the_same_encoding_and_neighbours_pack_into_a_few_bytes() {
        let plain: BTreeMap<u64, Item> = (0..60_000).map(|id| (id, item(id, 1))).collect();
        let mut parked: Parked<u64> = codec::decode(&codec::encode(&plain)).unwrap();
        assert_eq!(codec::encode(&parked), codec::encode(&plain));
        parked.pack();
        assert!(codec::encode(&parked).len() < 40);
        parked.insert(60_000, item(60_000, 1));
        assert_eq!(parked.take_loose(), [item(60_000, 1)]);
        assert!(std::iter::from_fn(|| parked.pop_first(&mut Derived).unwrap()).eq(plain.into_values()));
    }
}
