//! What a client says about itself every 30 seconds.

use serde::{Deserialize, Deserializer, Serialize};

use super::loose;

/// The body of `HEART_BEAT`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Heartbeat {
    #[serde(rename = "clientID", deserialize_with = "loose::text")]
    pub client_id: String,
    #[serde(deserialize_with = "loose::or_default")]
    pub producer_data_set: Vec<ProducerData>,
    #[serde(deserialize_with = "loose::or_default")]
    pub consumer_data_set: Vec<ConsumerData>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ProducerData {
    #[serde(deserialize_with = "loose::text")]
    pub group_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConsumerData {
    #[serde(deserialize_with = "loose::text")]
    pub group_name: String,
    pub consume_type: ConsumeType,
    pub message_model: MessageModel,
    pub consume_from_where: ConsumeFrom,
    #[serde(deserialize_with = "loose::or_default")]
    pub subscription_data_set: Vec<SubscriptionData>,
}

/// `tagsSet` and `codeSet` are not read: both follow from `subString`, and clients disagree on how to hash a tag.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SubscriptionData {
    #[serde(deserialize_with = "loose::text")]
    pub topic: String,
    /// The filter expression.
    #[serde(deserialize_with = "loose::text")]
    pub sub_string: String,
    /// This is `TAG` or `SQL92`. Some clients leave it empty, which means `TAG`.
    #[serde(deserialize_with = "loose::text")]
    pub expression_type: String,
    /// A newer subscription has a higher version. Java counts milliseconds and Go nanoseconds.
    #[serde(deserialize_with = "loose::integer")]
    pub sub_version: i64,
    /// Whether `subString` names a Java class, which a filter server would run.
    #[serde(deserialize_with = "loose::or_default")]
    pub class_filter_mode: bool,
}

/// The body of `CHECK_CLIENT_CONFIG`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SubscriptionCheck {
    pub subscription_data: SubscriptionData,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum ConsumeType {
    #[serde(rename = "CONSUME_ACTIVELY")]
    Pull,
    #[default]
    #[serde(rename = "CONSUME_PASSIVELY")]
    Push,
    #[serde(rename = "CONSUME_POP")]
    Pop,
}

impl<'de> Deserialize<'de> for ConsumeType {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        loose::variant(input, &[(Self::Pull, "CONSUME_ACTIVELY", "0"), (Self::Pop, "CONSUME_POP", "2")])
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum MessageModel {
    Broadcasting,
    #[default]
    Clustering,
}

impl<'de> Deserialize<'de> for MessageModel {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        loose::variant(input, &[(Self::Broadcasting, "BROADCASTING", "0")])
    }
}

/// Where a consumer group without a committed offset starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum ConsumeFrom {
    /// This also stands for the three deprecated values.
    #[default]
    #[serde(rename = "CONSUME_FROM_LAST_OFFSET")]
    LastOffset,
    #[serde(rename = "CONSUME_FROM_FIRST_OFFSET")]
    FirstOffset,
    #[serde(rename = "CONSUME_FROM_TIMESTAMP")]
    Timestamp,
}

impl<'de> Deserialize<'de> for ConsumeFrom {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let variants =
            [(Self::FirstOffset, "CONSUME_FROM_FIRST_OFFSET", "4"), (Self::Timestamp, "CONSUME_FROM_TIMESTAMP", "5")];
        loose::variant(input, &variants)
    }
}
