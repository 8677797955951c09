//! Bodies that name their message, and show any change to themselves.

use rand::distr::{Alphanumeric, SampleString};
use rand::prelude::*;

use crate::names::Id;

pub fn of(id: Id) -> String {
    let mut rng = SmallRng::seed_from_u64(id);
    let len = rng.random_range(16..256);
    format!("{id}:{}", Alphanumeric.sample_string(&mut rng, len))
}

pub fn id_in(body: &[u8]) -> Option<Id> {
    let id = str::from_utf8(body).ok()?.split_once(':')?.0.parse().ok()?;
    (of(id).as_bytes() == body).then_some(id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_body_names_no_message() {
        let body = of(17).into_bytes();
        assert_eq!(id_in(&body), Some(17));
        for index in 0..body.len() {
            let mut flipped = body.clone();
            flipped[index] ^= 1;
            assert_eq!((id_in(&flipped), id_in(&body[..index])), (None, None), "at {index}");
        }
    }
}
