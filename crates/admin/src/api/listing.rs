//! Pages of names, merged from all groups.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use ferrymq_proto::admin as pb;
use tonic::Status;

use super::request::{Asked, limit};

pub(super) const NAMES_MAX: usize = 1000;

pub(super) trait Listed {
    fn name(&self) -> &str;
    /// Adds what another group has of the same name.
    fn absorb(&mut self, other: Self);
}

pub(super) struct Listing<T> {
    pub items: Vec<T>,
    pub next: Option<String>,
    pub missing: Vec<pb::Missing>,
}

impl<T: Listed> Listing<T> {
    /// `items` are in order. One more than `count` shows that there is another page.
    pub fn new(mut items: Vec<T>, count: usize, missing: Vec<pb::Missing>) -> Self {
        let has_more = items.len() > count;
        items.truncate(count);
        Self { next: items.last().filter(|_| has_more).map(|last| last.name().to_owned()), items, missing }
    }

    /// It ends where the first of the groups' pages does, since that group's share of later names is unknown.
    pub fn merge(pages: impl IntoIterator<Item = (Vec<T>, Option<String>)>, missing: Vec<pb::Missing>) -> Self {
        let (mut merged, mut next) = (BTreeMap::<String, T>::new(), None);
        for (items, end) in pages {
            next = next.into_iter().chain(end).min();
            for item in items {
                match merged.entry(item.name().to_owned()) {
                    Entry::Occupied(known) => known.into_mut().absorb(item),
                    Entry::Vacant(place) => _ = place.insert(item),
                }
            }
        }
        merged.retain(|name, _| next.as_ref().is_none_or(|next| name <= next));
        Self { items: merged.into_values().collect(), next, missing }
    }
}

/// Asks for pages until it has a full one of the names that are shown, so that `next` gives away no other.
pub(super) async fn visible_page<T: Listed, F: Future<Output = Result<Listing<T>, Status>>>(
    mut asked: Asked<pb::ListRequest>,
    is_shown: impl Fn(&str) -> bool,
    ask: impl Fn(Asked<pb::ListRequest>) -> F,
) -> Result<Listing<T>, Status> {
    let (count, mut items, mut missing) = (limit(asked.request.limit, NAMES_MAX), Vec::new(), BTreeMap::new());
    loop {
        let page = ask(asked.clone()).await?;
        items.extend(page.items.into_iter().filter(|item| is_shown(item.name())));
        missing.extend(page.missing.into_iter().map(|it| (it.group.clone(), it)));
        match page.next {
            Some(next) if items.len() < count && next > asked.request.after => {
                (asked.request.after, asked.request.limit) = (next, 0);
            }
            next => {
                let mut listing = Listing::new(items, count, missing.into_values().collect());
                listing.next = listing.next.or(next.and(listing.items.last()).map(|last| last.name().to_owned()));
                return Ok(listing);
            }
        }
    }
}

/// Whether a name is after the page's start, and contains what is looked for.
pub(super) fn matcher(request: &pb::ListRequest) -> impl Fn(&str) -> bool + Send + use<> {
    let (after, part) = (request.after.clone(), request.containing.to_ascii_lowercase());
    move |name| name > &*after && (part.is_empty() || name.to_ascii_lowercase().contains(&part))
}
