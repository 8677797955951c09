//! Counts the fields of a send before it is decoded, since two bytes of protobuf can decode to hundreds in memory.

use ferrymq_model::limits::{self, OverLimit};
use prost::encoding::{WireType, decode_key, decode_varint};

/// This is well above the limit on one send, so that a send which is merely too long gets its own status.
const MESSAGES_MAX: usize = 8192;
const FIELDS_MAX: usize = 262_144;
/// The field number of `Message.body`.
const BODY: u32 = 4;

/// `request` is a `SendMessageRequest`. What is malformed is left to the decoder, which stops at the same byte.
pub fn check_send(request: &[u8]) -> Result<(), OverLimit> {
    limits::check("the number of messages", fields(request).count(), MESSAGES_MAX)?;
    let parts = fields(request).flat_map(|(_, message)| fields(message)).filter(|&(number, _)| number != BODY);
    limits::check("the number of fields", parts.map(|(_, part)| 1 + fields(part).count()).sum(), FIELDS_MAX)
}

/// Yields each field's number, with its content if it has a length. A group's markers count as fields, and hide none.
fn fields(mut rest: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    std::iter::from_fn(move || {
        let (number, kind) = decode_key(&mut rest).ok()?;
        let len = match kind {
            WireType::Varint => decode_varint(&mut rest).map(|_| 0).ok()?,
            WireType::StartGroup | WireType::EndGroup => 0,
            WireType::ThirtyTwoBit => 4,
            WireType::SixtyFourBit => 8,
            WireType::LengthDelimited => decode_varint(&mut rest).ok()?.try_into().ok()?,
        };
        let content;
        (content, rest) = rest.split_at_checked(len)?;
        Some((number, if kind == WireType::LengthDelimited { content } else { &[] }))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn field(number: u32, content: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        prost::encoding::bytes::encode(number, &content.to_vec(), &mut out);
        out
    }

    #[test]
    fn many_empty_values_are_refused_wherever_they_are_but_in_a_body() {
        let empties = field(2, &[]).repeat(FIELDS_MAX + 1);
        assert!(check_send(&field(1, &[]).repeat(MESSAGES_MAX + 1)).is_err());
        assert!(check_send(&field(1, &empties)).is_err());
        assert!(check_send(&field(1, &field(3, &empties))).is_err());
        assert_eq!(check_send(&field(1, &field(BODY, &empties))), Ok(()));
    }
}
