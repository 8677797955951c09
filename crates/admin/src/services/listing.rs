//! Pages of names, merged from all groups. Neither a page nor its `next` gives away a name that the caller is not shown.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use ferrymq_access::Resource;
use ferrymq_proto::admin as pb;
use tonic::Status;

use crate::call::Call;

/// The most names on one page.
pub const NAMES_MAX: usize = 1000;

/// The number of items that a request's `limit` asks for, where zero means the most.
pub fn limit(given: u32, most: usize) -> usize {
    if given == 0 { most } else { most.min(given as usize) }
}

pub trait Listed {
    fn name(&self) -> &str;
    fn resource(&self) -> Resource<'_>;
    /// Adds what another group has of the same name.
    fn absorb(&mut self, other: Self);
}

pub struct Listing<T> {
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

    /// The merged page ends where the first of the groups' pages does, since that group's share of later names is unknown.
    pub fn merge(pages: impl IntoIterator<Item = (Vec<T>, Option<String>)>, missing: Vec<pb::Missing>) -> Self {
        let (mut merged, mut next) = (BTreeMap::<String, T>::new(), None);
        for (items, end) in pages {
            next = next.into_iter().chain(end).min();
            for item in items {
                match merged.entry(item.name().to_owned()) {
                    Entry::Occupied(known) => known.into_mut().absorb(item),
                    Entry::Vacant(entry) => _ = entry.insert(item),
                }
            }
        }
        merged.retain(|name, _| next.as_ref().is_none_or(|next| name <= next));
        Self { items: merged.into_values().collect(), next, missing }
    }
}

/// Asks for pages until it has a full one of the names that the caller is shown.
pub async fn visible_page<T: Listed, F: Future<Output = Result<Listing<T>, Status>>>(
    call: &Call<pb::ListRequest>,
    ask: impl Fn(Call<pb::ListRequest>) -> F,
) -> Result<Listing<T>, Status> {
    let mut request = call.request.clone();
    let (count, mut items, mut missing) = (limit(request.limit, NAMES_MAX), Vec::new(), BTreeMap::new());
    loop {
        let page = ask(call.with(request.clone())).await?;
        items.extend(page.items.into_iter().filter(|item| call.shows(item.resource())));
        missing.extend(page.missing.into_iter().map(|it| (it.group.clone(), it)));
        match page.next {
            Some(next) if items.len() < count && next > request.after => {
                (request.after, request.limit) = (next, 0);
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
pub fn matcher(request: &pb::ListRequest) -> impl Fn(&str) -> bool + Send + use<> {
    let (after, part) = (request.after.clone(), request.containing.to_ascii_lowercase());
    move |name| name > &*after && (part.is_empty() || name.to_ascii_lowercase().contains(&part))
}
