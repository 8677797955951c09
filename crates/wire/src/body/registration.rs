//! Reads the topics from the body of `REGISTER_BROKER`, which a stock broker sends as JSON or in a packed form.

use std::collections::BTreeMap;
use std::error::Error;

use ferrymq_model::compression::{Codec, inflate};
use ferrymq_model::limits::{self};
use serde::{Deserialize, Serialize};

use super::{DataVersion, JsonBody, TopicConfig, TopicConfigs};
use crate::cursor::Cursor;

const INFLATED_BYTES_MAX: usize = 64 << 20;
/// A packed topic counts as four values: a name and three numbers.
const PACKED_TOPICS_MAX: usize = Registration::VALUES_MAX / 4;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Registration {
    topic_config_serialize_wrapper: TopicConfigs,
}

impl JsonBody for Registration {
    const NAME: &'static str = "broker registration";
    const VALUES_MAX: usize = 2_000_000;
}

impl TopicConfigs {
    pub fn from_registration(body: &[u8], is_compressed: bool) -> Result<Self, Box<dyn Error>> {
        match (body, is_compressed) {
            ([], _) => Ok(Self::default()),
            (_, false) => Ok(Registration::decode(body)?.topic_config_serialize_wrapper),
            (_, true) => match inflate(Codec::Zlib, body, INFLATED_BYTES_MAX) {
                Some(packed) => Self::decode_packed(&packed),
                None => Err(format!("the body does not inflate, or not within {INFLATED_BYTES_MAX} bytes").into()),
            },
        }
    }

    fn decode_packed(packed: &[u8]) -> Result<Self, Box<dyn Error>> {
        let mut cursor = Cursor::new(packed);
        let malformed = |cause| format!("the inflated body is malformed: {cause}");
        let data_version = DataVersion::decode(cursor.i32_prefixed("data version").map_err(malformed)?)?;
        let count = usize::try_from(cursor.i32("number of topics").map_err(malformed)?).unwrap_or(0);
        limits::check("the number of topics in the body", count, PACKED_TOPICS_MAX)?;
        let mut topic_config_table = BTreeMap::new();
        for index in 0..count {
            let topic = parse_topic(cursor.i32_prefixed("topic").map_err(malformed)?);
            let topic =
                topic.ok_or_else(|| format!("topic {index} of the body is not a name followed by three numbers"))?;
            topic_config_table.insert(topic.topic_name.clone(), topic);
        }
        Ok(Self { data_version, topic_config_table })
    }
}

fn parse_topic(line: &[u8]) -> Option<TopicConfig> {
    let mut words = str::from_utf8(line).ok()?.split(' ');
    let topic_name = words.next()?.to_owned();
    let mut number = || words.next()?.parse().ok();
    let (read_queue_nums, write_queue_nums, perm) = (number()?, number()?, number()?);
    Some(TopicConfig { topic_name, read_queue_nums, write_queue_nums, perm, ..TopicConfig::default() })
}
