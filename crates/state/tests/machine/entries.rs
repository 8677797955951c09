//! What depends on the order of the commands in an entry, and what stops apply.

use ferrymq_model::{Position, Timestamp};
use ferrymq_state::pb::command::Kind;
use ferrymq_state::{Done, Error, Framed, Outcome};
use ferrymq_state::{Refusal, pb};

use crate::replica::{Command, Replica};

fn positions(outcome: &Outcome) -> Vec<(u64, u32)> {
    let Ok(Done::Sent(sent)) = outcome else { panic!("{outcome:?}") };
    sent.positions.iter().map(|position| (position.index(), position.ordinal())).collect()
}

#[test]
fn a_position_counts_every_attached_message_stored_or_not() {
    let mut replica = Replica::new();
    replica.apply(Timestamp(0), &[Command::put_topic("orders", 1)]);
    let sends = [("orders", &["a", "bb"][..]), ("absent", &["refused"]), ("orders", &["ccc"])];
    let (outcomes, _) = replica.apply(Timestamp(0), &sends.map(|(topic, texts)| Command::send(topic, texts)));

    assert_eq!(positions(&outcomes[0]), [(2, 0), (2, 1)]);
    assert_eq!(outcomes[1], Err(Refusal::NoSuchTopic("absent".to_owned())));
    assert_eq!(positions(&outcomes[2]), [(2, 3)]);
    assert_eq!(replica.texts("orders"), ["a", "bb", "ccc"]);
    let text_at = |index, ordinal| {
        let placement = replica.state().placement(Position::new(index, ordinal).unwrap()).unwrap();
        placement.map(|placement| replica.text(placement.location))
    };
    assert_eq!([0, 1, 2, 3, 4].map(|ordinal| text_at(2, ordinal)), [Some("a"), Some("bb"), None, Some("ccc"), None]);
    assert_eq!([text_at(1, 0), text_at(3, 0)], [None, None]);
}

#[test]
fn a_command_sees_those_before_it_in_its_entry() {
    let mut replica = Replica::new();
    let commands = [
        Command::put_topic("orders", 1),
        Command::send("orders", &["old"]),
        Kind::DeleteTopic(pb::DeleteTopic { name: "orders".to_owned() }).into(),
        Command::put_topic("orders", 1),
        Command::send("orders", &["new"]),
    ];
    assert!(replica.apply(Timestamp(0), &commands).0.iter().all(Result::is_ok));
    assert_eq!(replica.texts("orders"), ["new"]);
}

#[test]
fn a_command_that_is_not_understood_stops_apply() {
    let mut short = Vec::new();
    Framed::new(Command::send("orders", &["attached"]).kind).store_header(&mut short);
    let long = [&short[..], b"attached, and more"].concat();
    // These bytes are a length, and then an empty field 1000.
    let later_kind = [3, 0xC2, 0x3E, 0];
    let mut replica = Replica::new();
    for bytes in [&later_kind[..], &[], &[0], &short, &long] {
        let result = replica.machine().apply(7, Timestamp(0), [(0, bytes)].into_iter());
        assert!(matches!(result, Err(Error::UnknownCommand(7))), "{bytes:?} gave {result:?}");
    }
}
