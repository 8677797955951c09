//! What a stock broker tells its name servers.

use std::collections::BTreeMap;
use std::io::Read;

use ferrymq_model::limits::{self, OverLimit};
use serde::{Deserialize, Serialize};

use super::{BodyError, JsonBody, TopicConfig, loose};
use crate::Malformed;
use crate::cursor::Cursor;

const INFLATED_BYTES_MAX: u64 = 64 << 20;
/// A packed topic counts as four values: a name and three numbers.
const PACKED_TOPICS_MAX: usize = Registration::VALUES_MAX / 4;

/// A broker's own version of its topics.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DataVersion {
    pub timestamp: i64,
    pub counter: i64,
    pub state_version: i64,
}

impl JsonBody for DataVersion {
    const NAME: &'static str = "data version";
}

#[derive(Debug, thiserror::Error)]
pub enum RegistrationError {
    #[error(transparent)]
    Json(#[from] BodyError),
    #[error("the body does not inflate, or not within {INFLATED_BYTES_MAX} bytes")]
    Compression,
    #[error("the inflated body is malformed: {0}")]
    Malformed(#[from] Malformed),
    #[error("topic {0} of the body is not a name followed by three numbers")]
    Topic(usize),
    #[error(transparent)]
    TooMany(#[from] OverLimit),
}

/// The part of `REGISTER_BROKER`'s body that routes are made from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BrokerTopics {
    pub data_version: DataVersion,
    #[serde(deserialize_with = "loose::or_default")]
    pub topic_config_table: BTreeMap<String, TopicConfig>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Registration {
    topic_config_serialize_wrapper: BrokerTopics,
}

impl JsonBody for Registration {
    const NAME: &'static str = "broker registration";
    const VALUES_MAX: usize = 2_000_000;
}

impl BrokerTopics {
    pub fn decode(body: &[u8], is_compressed: bool) -> Result<Self, RegistrationError> {
        match (body, is_compressed) {
            ([], _) => Ok(Self::default()),
            (_, false) => Ok(Registration::decode(body)?.topic_config_serialize_wrapper),
            (_, true) => Self::decode_packed(&inflate(body).ok_or(RegistrationError::Compression)?),
        }
    }

    fn decode_packed(packed: &[u8]) -> Result<Self, RegistrationError> {
        let mut cursor = Cursor::new(packed);
        let data_version = DataVersion::decode(cursor.i32_prefixed("data version")?)?;
        let count = usize::try_from(cursor.i32("number of topics")?).unwrap_or(0);
        limits::check("the number of topics in the body", count, PACKED_TOPICS_MAX)?;
        let mut topic_config_table = BTreeMap::new();
        for index in 0..count {
            let topic = parse_topic(cursor.i32_prefixed("topic")?).ok_or(RegistrationError::Topic(index))?;
            topic_config_table.insert(topic.topic_name.clone(), topic);
        }
        Ok(Self { data_version, topic_config_table })
    }
}

fn inflate(body: &[u8]) -> Option<Vec<u8>> {
    let mut packed = Vec::new();
    let mut reader = flate2::read::ZlibDecoder::new(body).take(INFLATED_BYTES_MAX);
    reader.read_to_end(&mut packed).ok()?;
    (reader.limit() > 0).then_some(packed)
}

fn parse_topic(line: &[u8]) -> Option<TopicConfig> {
    let mut words = str::from_utf8(line).ok()?.split(' ');
    let topic_name = words.next()?.to_owned();
    let mut number = || words.next()?.parse().ok();
    let (read_queue_nums, write_queue_nums, perm) = (number()?, number()?, number()?);
    Some(TopicConfig { topic_name, read_queue_nums, write_queue_nums, perm, ..TopicConfig::default() })
}
