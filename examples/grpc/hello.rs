//! Sends a message and receives it, with the crates rocketmq and tokio. The argument is the endpoint.
//!
//! rocketmq 5.0.0 compiles only if the application also depends on the crate time, with its feature `local-offset`.

use rocketmq::conf::{ClientOption, ProducerOption, SimpleConsumerOption};
use rocketmq::model::common::{FilterExpression, FilterType};
use rocketmq::model::message::MessageBuilder;
use rocketmq::{Producer, SimpleConsumer};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut config = ClientOption::default();
    config.set_access_url(std::env::args().nth(1).unwrap_or("127.0.0.1:8081".into()));
    let mut producer = Producer::new(ProducerOption::default(), config.clone())?;
    producer.start().await?;
    let mut options = SimpleConsumerOption::default();
    options.set_consumer_group("hello-consumer");
    let mut consumer = SimpleConsumer::new(options, config)?;
    consumer.start().await?;

    let greeting = MessageBuilder::builder().set_topic("hello").set_body("Hello, FerryMQ".into()).build()?;
    println!("sent {}", producer.send(greeting).await?.message_id());

    for message in consumer.receive("hello", &FilterExpression::new(FilterType::Tag, "*")).await? {
        println!("received: {}", String::from_utf8_lossy(message.body()));
        consumer.ack(&message).await?;
    }

    consumer.shutdown().await?;
    producer.shutdown().await?;
    Ok(())
}
