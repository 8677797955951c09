//! Which document of cluster-wide settings replaces which. Apply, the access checks and the control plane all ask here.
//!
//! The versions of one document are a lineage. Its home writes a number that names it into a namespace of the key-value
//! config that no client can read or change, where releases that know nothing of lineages keep it and pass it on.

use prost::Message;

use crate::state::{Document, EditDocument};

const LINEAGE_KEY: &str = "lineage";

/// From this level on, apply takes a copy by [`Document::replaces`], and below it by [`Document::supersedes`].
pub const LINEAGE_LEVEL: u32 = 3;

/// Which document it is, without its contents.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Heading {
    pub lineage: Option<String>,
    pub home: String,
    pub version: u64,
}

impl Heading {
    /// Whether the two are versions of one document. Until that has a lineage, they share only the name of its home.
    pub fn is_akin(&self, other: &Self) -> bool {
        let (older, newer) = if self.version <= other.version { (self, other) } else { (other, self) };
        match &older.lineage {
            _ if older.version == 0 => true,
            Some(_) => older.lineage == newer.lineage,
            None => older.home == newer.home,
        }
    }

    /// The edit after which a document replaces this one, whatever their versions.
    pub fn absorption(&self) -> EditDocument {
        own_edit(self.absorption_key(), Some(String::new()))
    }

    fn absorption_key(&self) -> String {
        self.lineage.as_ref().map_or_else(|| format!("absorbed home {}", self.home), |id| format!("absorbed {id}"))
    }
}

impl Document {
    pub const OWN_NAMESPACE: &str = "FERRYMQ";

    pub fn heading(&self) -> Heading {
        Heading { lineage: self.own_value(LINEAGE_KEY).cloned(), home: self.home.clone(), version: self.version }
    }

    /// The edit that gives a document its lineage.
    pub fn marking(lineage: u64) -> EditDocument {
        own_edit(LINEAGE_KEY.to_owned(), Some(format!("{lineage:016x}")))
    }

    /// The edit that says whether a broker group has left the cluster.
    pub fn retirement(group: &str, is_retired: bool) -> EditDocument {
        own_edit(retirement_key(group), is_retired.then(String::new))
    }

    pub fn has_retired(&self, group: &str) -> bool {
        self.own_value(&retirement_key(group)).is_some()
    }

    /// A total order, so that all groups settle on the same one of two versions that were made apart.
    pub fn supersedes(&self, old: &Self) -> bool {
        let order = (self.version, &self.home).cmp(&(old.version, &old.home));
        order.then_with(|| self.encode_to_vec().cmp(&old.encode_to_vec())).is_gt()
    }

    /// Whether a holder of `old` takes this one in its place.
    ///
    /// One with the very same contents is taken from any lineage, since nothing is lost or let in by that. This is also
    /// how a document without a lineage follows its home to another group.
    pub fn replaces(&self, old: &Self) -> bool {
        match (self.has_absorbed(old), old.has_absorbed(self)) {
            (true, true) => self.supersedes(old),
            (false, false) => {
                self.supersedes(old) && (self.heading().is_akin(&old.heading()) || self.says_the_same(old))
            }
            (is_asked_for, _) => is_asked_for,
        }
    }

    /// Whether holders of these two come to hold the same one by themselves.
    pub fn agrees_with(&self, other: &Self) -> bool {
        self == other || self.replaces(other) || other.replaces(self)
    }

    /// A later version of this document has the key too, and may have moved to the home that the key names.
    fn has_absorbed(&self, other: &Self) -> bool {
        let key = other.heading().absorption_key();
        self.own_value(&key).is_some() && other.own_value(&key).is_none()
    }

    fn says_the_same(&self, other: &Self) -> bool {
        let [one, another] = [self, other].map(|document| {
            let config = document.namespaces.iter().filter(|(name, _)| *name != Self::OWN_NAMESPACE);
            (Vec::from_iter(config), document.access.as_ref().map(|access| (&access.users, &access.quotas)))
        });
        one == another
    }

    fn own_value(&self, key: &str) -> Option<&String> {
        self.namespaces.get(Self::OWN_NAMESPACE)?.values.get(key)
    }
}

fn retirement_key(group: &str) -> String {
    format!("retired {group}")
}

fn own_edit(key: String, value: Option<String>) -> EditDocument {
    EditDocument { namespace: Document::OWN_NAMESPACE.to_owned(), key, value }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(mut document: Document, EditDocument { namespace, key, value }: EditDocument) -> Document {
        document.namespaces.entry(namespace).or_default().values.insert(key, value.unwrap());
        document
    }

    fn document(lineage: Option<u64>, home: &str, version: u64, text: &str) -> Document {
        let edit = EditDocument { namespace: "project".into(), key: "env".into(), value: Some(text.into()) };
        let document = with(Document { version, home: home.into(), ..Default::default() }, edit);
        lineage.into_iter().map(Document::marking).fold(document, with)
    }

    #[test]
    fn a_document_is_replaced_only_by_a_later_version_of_itself() {
        for (old, new, expected) in [
            (Document::default(), document(Some(1), "a", 1, "first"), true),
            (document(Some(1), "a", 5, "old"), document(Some(1), "b", 9, "moved and edited"), true),
            (document(Some(1), "a", 5, "old"), document(Some(2), "a", 9, "foreign"), false),
            (document(Some(1), "a", 5, "old"), document(None, "a", 9, "foreign"), false),
            (document(Some(1), "a", 5, "same"), document(Some(2), "b", 9, "same"), true),
            // These were written before there were lineages.
            (document(None, "a", 5, "old"), document(None, "a", 6, "edited"), true),
            (document(None, "a", 5, "old"), document(Some(1), "a", 7, "marked and edited"), true),
            (document(None, "a", 5, "same"), document(None, "b", 6, "same"), true),
            (document(None, "a", 5, "old"), document(None, "b", 9, "foreign"), false),
            (document(None, "a", 5, "old"), document(Some(2), "b", 9, "foreign"), false),
        ] {
            assert_eq!((new.replaces(&old), old.replaces(&new)), (expected, false), "{old:?} and {new:?}");
        }
    }

    #[test]
    fn an_absorbed_document_is_replaced_whatever_its_version_and_never_comes_back() {
        for lineage in [Some(2), None] {
            let (own, foreign) = (document(lineage.and(Some(1)), "a", 5, "own"), document(lineage, "b", 9, "foreign"));
            let own = with(own, foreign.heading().absorption());
            assert!(own.replaces(&foreign) && !foreign.replaces(&own));
            let moved = Document { version: 6, home: "b".into(), ..own.clone() };
            assert!(moved.replaces(&own) && !own.replaces(&moved));
            // Two operators have each asked for the opposite.
            let foreign = with(foreign, own.heading().absorption());
            assert!(foreign.replaces(&own) && !own.replaces(&foreign));
        }
    }
}
